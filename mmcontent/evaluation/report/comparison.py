"""The scores of several models on the same test sets."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import COVERAGE, Figure, summary
from mmcontent.evaluation.inputs import FORMAT
from mmcontent.evaluation.overlap import overlap_warnings
from mmcontent.evaluation.ranking import Ranking
from mmcontent.evaluation.testsets import TestSet
from mmcontent.utils.logging import warn


class Scores(NamedTuple):
    """Of one model on one set."""

    figures: dict[str, Figure]
    guesses: list[str]
    ranking: Ranking | None
    warnings: list[str]


@dataclass
class Comparison:
    title: str
    sets: list[TestSet]
    notes: list[str] = field(default_factory=list)
    sweeps: list[dict[str, Any]] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)  # of a run's training
    fingerprints: list[str] = field(default_factory=list)  # of the models' weights
    scores: dict[str, list[Scores]] = field(default_factory=dict)  # by model, then by set

    def add(self, name: str, model: Model, origin: object = None) -> None:
        """Score one more model, which need not be kept. `origin` is its folder, if it may be a run."""
        self.scores[name] = []
        self.fingerprints.append(model.encoder.fingerprint())
        for one in self.sets:
            kept = model.remembering()
            guesses = one.zeroshot.guesses(kept) if one.zeroshot and "zeroshot" in one.tasks else []
            ranking = one.identity.evaluate_with_ranking(kept)[1] if one.identity else None
            warnings = overlap_warnings(origin, one.records, one.name)
            for warning in warnings:
                warn(warning)
            self.scores[name].append(Scores(one.figures(kept), guesses, ranking, warnings))

    def on(self, index: int) -> list[Scores]:
        return [scores[index] for scores in self.scores.values()]

    def summary(self) -> dict[str, Any]:
        """What `report.json` holds. Lists run over the models; `changes` over those after the first."""
        return {
            "format": FORMAT,
            "title": self.title,
            "models": list(self.scores),
            "fingerprints": self.fingerprints,
            "coverage": COVERAGE,
            "notes": self.notes,
            "sets": {one.name: self._of_set(one, self.on(index)) for index, one in enumerate(self.sets)},
            "sweeps": self.sweeps,
        }

    def _of_set(self, test: TestSet, scores: list[Scores]) -> dict[str, Any]:
        figures = {}
        for key, first in scores[0].figures.items():
            estimates = [one.figures[key].estimate for one in scores]
            figures[key] = {
                "label": first.label,
                "is_share": first.is_share,
                "domain": first.domain,
                "values": [summary(estimate) for estimate in estimates],
                "changes": [summary(estimate - first.estimate) for estimate in estimates[1:]],
            }
        published = [
            {
                "model": name,
                "acc1": known / 100,
                "deviation": float(one.figures["zeroshot/acc1"].estimate[0]) - known / 100,
            }
            for name, one in zip(self.scores, scores, strict=True)
            if (known := test.published.get(name)) and "zeroshot/acc1" in one.figures
        ]
        guesses = [one.guesses for one in scores]
        return {
            "n": len(test.pictures),
            "notes": test.notes + [warning for one in scores for warning in one.warnings],
            "overlaps": [bool(one.warnings) for one in scores],  # with each model's training data
            "figures": figures,
            "published": published,
            "confusions": test.zeroshot.confusions(guesses) if test.zeroshot and guesses[0] else [],
        }
