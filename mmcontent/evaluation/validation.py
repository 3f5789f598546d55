"""A run's validation: the tasks that its recipe names, scored before, during and after training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmcontent.config.schema import Recipe
from mmcontent.config.sections.validation import Validation as ValidationSettings
from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.inputs import FORMAT
from mmcontent.evaluation.ranking import Ranking
from mmcontent.evaluation.searches import draw_searches
from mmcontent.evaluation.splits import Split
from mmcontent.evaluation.testsets import TestSet
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.record import Record
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError


@dataclass
class Validation:
    identity: IdentityTask | None
    zeroshot: ZeroShotTask | None
    synthetic: bool = False  # whether the identity queries are held-out variants

    @classmethod
    def read(cls, settings: ValidationSettings | Recipe, split: Split | None = None) -> "Validation":
        named = settings.validation if isinstance(settings, Recipe) else settings
        identity = None
        if named.queries:
            identity = IdentityTask.read(named.queries, named.gallery)
        elif split and split.queries:
            identity = IdentityTask.of(split.queries, split.gallery)
        elif named.gallery:
            raise UserError("validation.gallery is set but validation.queries is not. Name the photos to search with.")
        return cls(identity, ZeroShotTask.read(named.zeroshot) if named.zeroshot else None)

    @property
    def needs_variants(self) -> bool:
        return self.identity is None

    def with_variants(self, variants: Sequence[Record], sources: Sequence[Record]) -> "Validation":
        return replace(self, identity=IdentityTask.of(variants, sources) if variants else None, synthetic=True)

    def require_real_queries(self) -> None:
        if self.identity is None or self.synthetic:
            raise UserError("train.interpolate=auto has no real data to choose on. Set validation.queries.")

    def metrics(self, model: Model) -> dict[str, float]:
        return self.figures(model)

    def images(self) -> list[Path]:
        identity = [*self.identity.queries, *self.identity.gallery] if self.identity else []
        return [record.image for record in identity + (self.zeroshot.records if self.zeroshot else [])]

    def test_sets(self) -> list[TestSet]:
        sets = []
        if self.identity:
            name = "held-out variants" if self.synthetic else "validation.queries"
            sets.append(TestSet(name, self.identity.queries, ["identity"], identity=self.identity))
        if self.zeroshot:
            sets.append(TestSet("validation.zeroshot", self.zeroshot.records, ["zeroshot"], self.zeroshot))
        return sets

    def notes(self, chose_alpha: bool) -> list[str]:
        notes = {
            "The queries are synthetic: variants kept out of training. Real photos will score lower.": self.synthetic
            and self.identity,
            "Identity went unmeasured. Set validation.queries to see what was gained.": not self.identity,
            "Zero-shot skill went unmeasured. Set validation.zeroshot to see what was kept.": not self.zeroshot,
            "α was chosen on these data, so the figures are a little optimistic.": chose_alpha,
        }
        return [note for note, applies in notes.items() if applies]

    def figures(self, model: Model) -> dict[str, float]:
        """The metrics under flat names, for the log."""
        results, _ = self._score(model)
        prefix = "synthetic_" * self.synthetic
        return {
            f"{prefix * (task == 'identity')}{task}/{name}": value
            for task, result in results.items()
            for name, value in result["metrics"].items()
            if name != "n"
        }

    def compare(self, base: Model, tuned: Model, picture: Path) -> dict[str, Any]:
        (before, base_ranking), (after, tuned_ranking) = self._score(base), self._score(tuned)
        if self.identity and base_ranking and tuned_ranking and distributed.is_main():
            draw_searches(picture, self.identity, base_ranking, tuned_ranking)
        return {"format": FORMAT, "synthetic": self.synthetic, "before": before, "after": after}

    def _score(self, model: Model) -> tuple[dict[str, Any], Ranking | None]:
        results, ranking = {}, None
        if self.identity:
            results["identity"], ranking = self.identity.evaluate_with_ranking(model)
        if self.zeroshot:
            results["zeroshot"] = self.zeroshot.evaluate(model)
        return results, ranking
