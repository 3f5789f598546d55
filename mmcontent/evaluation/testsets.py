"""A test set: data with the tasks that it is scored on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.model import Model
from mmcontent.evaluation.captions import retrieval_metrics
from mmcontent.evaluation.identity import COSINE, IdentityScores, IdentityTask, choose_gallery
from mmcontent.evaluation.inputs import Prompts, held_out_rows, require_slot
from mmcontent.evaluation.labels import imagenet_templates, read_labelled
from mmcontent.evaluation.metrics import Metrics
from mmcontent.evaluation.overlap import trained_images
from mmcontent.evaluation.suites import Entry, Task
from mmcontent.evaluation.zeroshot import ZeroShotScores, ZeroShotTask
from mmcontent.records.folders import BY_CLASS, BY_INSTANCE
from mmcontent.records.record import Record
from mmcontent.records.scan import usable
from mmcontent.search.scoring import TEMPLATE
from mmcontent.utils.errors import UserError


class SetScores(NamedTuple):
    """One model's outcome on one set. The keys of `metrics` begin with the task, as in `zeroshot/acc1`."""

    metrics: Metrics
    identity: IdentityScores | None
    zeroshot: ZeroShotScores | None


@dataclass(frozen=True)
class TestSet:
    """Data and its tasks.

    Attributes:
        published: Top-1 in percent, by model.
        notes: What a reader of the scores should know.
        trained_models: The indices of the models that were trained on pictures that are scored. See `unseen_by`.
    """

    __test__ = False  # for pytest, which would collect it

    name: str
    records: list[Record]
    tasks: Sequence[Task]
    zeroshot: ZeroShotTask | None = None
    identity: IdentityTask | None = None
    published: dict[str, float] = field(default_factory=dict)
    notes: Sequence[str] = ()
    trained_models: Sequence[int] = ()

    @classmethod
    def of(cls, name: str, task: IdentityTask | ZeroShotTask) -> "TestSet":
        """The set of one task."""
        if isinstance(task, IdentityTask):
            return cls(name, task.all_queries, ["identity"], identity=task)
        return cls(name, task.records, ["zeroshot"], zeroshot=task)

    @classmethod
    def read(cls, name: str, entry: Entry) -> "TestSet":
        """Read one entry of a suite. If it names no tasks, it gets all that its data allows."""
        templates = imagenet_templates() if entry.templates == ["imagenet"] else entry.templates
        for template in templates:
            require_slot(template)
        usual = BY_INSTANCE if entry.gallery is not None or "identity" in entry.tasks else BY_CLASS
        labelled = read_labelled(entry.data[0], entry.labels, entry.folders, usual)
        records = usable(held_out_rows(labelled.records, name))
        tasks = entry.tasks or _possible_tasks(records, entry)
        if not tasks:
            raise UserError(f"{name} has nothing to score. Give it a 'class', an 'instance' or a 'caption' column.")
        zeroshot = identity = None
        if {"zeroshot", "prompts"} & set(tasks):
            zeroshot = ZeroShotTask.of(labelled._replace(records=records), name, templates)
        if "identity" in tasks:
            gallery = choose_gallery(records, labelled.records, entry.gallery, entry.folders)
            identity = IdentityTask.without_copies(records, gallery, TEMPLATE, name)
        if "retrieval" in tasks and not any(record.caption for record in records):
            raise UserError(f"{name} has no captions to retrieve. Add a 'caption' column, or drop that task.")
        notes = []
        if entry.images and entry.images != (count := len({record.image for record in records})):
            notes.append(
                f"This copy has {count:,} images and the whole set {entry.images:,}, "
                "so its scores cannot be compared with published ones."
            )
        if identity and set(tasks) == {"identity"}:
            records = identity.all_queries
        return cls(name, records, tasks, zeroshot, identity, entry.published, notes)

    @property
    def prompts(self) -> dict[str, Prompts]:
        """Those of each task that has any."""
        prompts = {}
        if self.identity and self.identity.captions.owners:
            prompts["identity"] = self.identity.captions.prompts
        if self.zeroshot and "zeroshot" in self.tasks:
            prompts["zeroshot"] = self.zeroshot.prompts
        return prompts

    def unseen_by(self, lineages: Sequence[Lineage]) -> "TestSet":
        """The set without the pictures that any of these models was trained on, so that all get the same test.

        Data that is nothing but training pictures stays whole, and its scores are marked as training scores.
        """
        test = self._without_images(trained_images(self.records, lineages))
        if not test.identity:
            return test
        ids = {record.instance for record in test.records}
        trained = set().union(*(lineage.trained_instances(ids) for lineage in lineages))
        return replace(test, identity=replace(test.identity, trained=trained))

    def _without_images(self, trained: Sequence[set[Path]]) -> "TestSet":
        seen = set().union(*trained)
        if not seen:
            return self
        rest = replace(
            self,
            records=[record for record in self.records if record.image not in seen],
            zeroshot=self.zeroshot and self.zeroshot.without(seen),
            identity=self.identity and self.identity.without(seen),
        )
        if not rest.records or (rest.identity and not rest.identity.queries):
            note = f"These are training scores, not test scores: a model was trained on the images of {self.name}."
            models = [index for index, images in enumerate(trained) if images]
            return replace(self, notes=[*self.notes, note], trained_models=models)
        total = len({record.image for record in self.records})
        note = (
            f"{len(seen)} of the {total} images of {self.name} are not scored, "
            f"because a model was trained on them or on copies of them. One is {min(seen).name}."
        )
        return replace(rest, notes=[*self.notes, note])

    def score(self, model: Model, scoring: str = COSINE) -> SetScores:
        """Score a model on each task. One without a text tower skips those that need text."""
        model = model.remembering()
        identity = self.identity.score(model, scoring) if self.identity else None
        by_task = {"identity": identity.metrics if identity else {}}
        zeroshot = None
        if self.zeroshot and "zeroshot" in self.tasks and model.has_text:
            zeroshot = self.zeroshot.score(model)
            by_task["zeroshot"] = zeroshot.metrics
        if self.zeroshot and "prompts" in self.tasks and model.has_text:
            by_task["prompts"] = self.zeroshot.prompt_metrics(model)
        if "retrieval" in self.tasks and model.has_text:
            by_task["retrieval"] = retrieval_metrics(self.records, model)
        metrics = {f"{task}/{key}": metric for task, found in by_task.items() for key, metric in found.items()}
        return SetScores(metrics, identity, zeroshot)


def _possible_tasks(records: list[Record], entry: Entry) -> list[Task]:
    has_classes = all(record.label for record in records) and len({record.label for record in records}) > 1
    occasions = Counter(instance for instance, _ in {(one.instance, one.group or one.image) for one in records})
    possible: dict[Task, bool] = {
        "zeroshot": has_classes,
        "prompts": has_classes,
        "identity": entry.gallery is not None or records[0].split == "query" or max(occasions.values()) > 1,
        "retrieval": len({record.caption for record in records if record.caption}) > 1,
    }
    return [task for task, is_possible in possible.items() if is_possible]
