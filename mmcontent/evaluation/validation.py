"""A run's validation: the tasks on which it is scored before, during and after training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mmcontent.config.sections.validation import ValidationSettings
from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import IdentityTask, choose_gallery
from mmcontent.evaluation.splits import Split
from mmcontent.evaluation.testsets import TestSet
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.record import Record
from mmcontent.records.scan import usable
from mmcontent.search.scoring import TEMPLATE
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

# The names of the sets in the report.
NAMED_QUERIES = "validation.queries"
NAMED_CLASSES = "validation.zeroshot"
VARIANTS = "held-out variants"
TEST_SPLIT = "test split"


@dataclass(frozen=True)
class Validation:
    """What a run is scored on. Make one with `read`.

    Attributes:
        identity: The identity task of the closing table.
        zeroshot: The task of `validation.zeroshot`.
        source: Where the queries of `identity` come from.
        holdout: What `validation.holdout` kept out, if `validation.queries` takes its place in the closing table.
        can_hold_out: Whether the training data would allow `validation.holdout`, which is not set.
    """

    identity: IdentityTask | None
    zeroshot: ZeroShotTask | None
    source: str = NAMED_QUERIES
    holdout: IdentityTask | None = None
    can_hold_out: bool = False

    @classmethod
    def read(cls, settings: ValidationSettings, split: Split | None = None) -> "Validation":
        """Read the data that the settings name. `split` is what `split_records` made of the training data."""
        zeroshot = ZeroShotTask.read(settings.zeroshot) if settings.zeroshot else None
        split = split or Split([])
        made = cls(None, zeroshot, can_hold_out=split.can_hold_out)
        if settings.queries:
            holdout = _task_of(split, None) if split.source == "holdout" else None
            return replace(made, identity=IdentityTask.read(settings.queries, settings.gallery), holdout=holdout)
        if split.source:
            return replace(made, identity=_task_of(split, settings.gallery), source=split.source)
        if settings.gallery:
            raise UserError("validation.gallery is set but validation.queries is not. Name the photos to search with.")
        return made

    @property
    def needs_variants(self) -> bool:
        """Whether there are no real queries, so that held-out variants have to stand in."""
        return self.identity is None

    @property
    def synthetic(self) -> bool:
        return self.source == VARIANTS

    def with_variants(self, variants: Sequence[Record], sources: Sequence[Record]) -> "Validation":
        """A copy with variants that were kept out of training as the queries, and their sources as the gallery."""
        queries = [replace(variant, group=None) for variant in variants]  # or each would be hidden from its source
        task = (
            replace(IdentityTask.of(queries, sources), trained={one.instance for one in sources}) if queries else None
        )
        return replace(self, identity=task, source=VARIANTS)

    def require_real_queries(self) -> None:
        """Refuse to choose α on variants, on a test split or on nothing."""
        if self.identity is None or self.source in (VARIANTS, TEST_SPLIT):
            what = "must not choose on the test split" if self.source == TEST_SPLIT else "has no real data to choose on"
            raise UserError(f"train.interpolate=auto {what}. Set validation.queries or validation.holdout.")

    def images(self) -> list[Any]:
        """Every picture that scoring embeds."""
        records = list(self.zeroshot.records) if self.zeroshot else []
        for task in filter(None, (self.identity, self.holdout)):
            records += [*task.all_queries, *task.gallery]
        return list(dict.fromkeys(record.picture for record in records))

    def metrics(self, model: Model) -> dict[str, float]:
        """The main metrics by plain cosine, under flat names such as `identity/map`, for the log."""
        model = model.remembering()
        by_task = {}
        if self.identity:
            task = "synthetic_identity" if self.synthetic else "identity"
            by_task[task] = self.identity.score(model, brief=True).metrics
        if self.zeroshot and model.has_text:
            by_task["zeroshot"] = self.zeroshot.score(model, brief=True).overall
        return {f"{task}/{key}": metric.value for task, metrics in by_task.items() for key, metric in metrics.items()}

    def test_sets(self, lineages: Sequence[Lineage]) -> list[TestSet]:
        """The sets of the report on models of these lineages. The first of each task is in the closing table."""
        tasks = ((self.source, self.identity), ("holdout", self.holdout), (NAMED_CLASSES, self.zeroshot))
        tests = [TestSet.of(name, task) for name, task in tasks if task]
        # A variant may be close to its source, and the report says that it was made from one.
        return [test if test.name == VARIANTS else test.unseen_by(lineages) for test in tests]

    def notes(self, has_text: bool) -> Iterator[str]:
        """Notes for the report: which queries were used, what went unmeasured, and which key would measure it."""
        if self.identity is None:
            yield "Identity went unmeasured. Set validation.queries to see what was gained."
        elif self.synthetic:
            yield (
                "The queries are synthetic: variants kept out of training. Real photos will score lower; "
                "set validation.queries and validation.gallery to measure them."
            )
        elif self.source == TEST_SPLIT:
            yield "The queries are the test split. To choose settings, mark some rows 'val' or set validation.holdout."
        if self.can_hold_out and (self.identity is None or self.synthetic):
            yield (
                "Your data has several photos of an instance. For an estimate on real photos, train into a new output "
                "with validation.holdout=0.2; add validation.holdout_by=instance for objects that it has never seen."
            )
        if not has_text and self.zeroshot:
            yield "The model has no text tower, so validation.zeroshot was not scored."
        if has_text and not self.zeroshot:
            yield "Zero-shot skill went unmeasured. Set validation.zeroshot to see what was kept."


def _task_of(split: Split, named_gallery: str | None) -> IdentityTask | None:
    """None for a split in which nothing has a match, as in a caption set. It stays out of training all the same."""
    name = f"the {split.source}"
    queries = usable(split.queries)
    if named_gallery:
        return IdentityTask.without_copies(queries, choose_gallery(queries, queries, named_gallery), TEMPLATE, name)
    gallery = usable(split.gallery) if split.gallery else None
    try:
        return IdentityTask.without_copies(queries, gallery, TEMPLATE, name)
    except UserError:
        warn(f"No picture of {name} has a different picture of its instance to find, so it is not scored.")
        return None
