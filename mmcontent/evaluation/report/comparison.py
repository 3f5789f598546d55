"""The scores of several models on the same test sets."""

from dataclasses import dataclass, field
from typing import Any

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import COVERAGE
from mmcontent.evaluation.identity import COSINE
from mmcontent.evaluation.metrics import compare_metrics
from mmcontent.evaluation.mistakes import confused_pairs, instance_accuracies
from mmcontent.evaluation.overlap import Overlap
from mmcontent.evaluation.testsets import SetScores, TestSet
from mmcontent.search.inputs import FORMAT
from mmcontent.search.ranking import Ranking


@dataclass
class SetComparison:
    """One test set, with each model's scores on it and its overlap with each model's training data."""

    test: TestSet
    scores: list[SetScores] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)

    @property
    def rankings(self) -> list[Ranking]:
        """Of the identity task, if the set has one."""
        return [one.identity.ranking for one in self.scores if one.identity]

    def summary(self, models: list[str]) -> dict[str, Any]:
        """This set's part of `report.json`."""
        test = self.test
        leakage = [one.leakage for one in self.overlaps if one.leakage]
        guesses = [one.zeroshot.guesses if one.zeroshot else None for one in self.scores]
        return {
            "n": len(test.pictures),
            "notes": test.notes + leakage,
            "known": [one.known for one in self.overlaps if one.known],
            "overlaps": [bool(one.leakage) for one in self.overlaps],
            "figures": compare_metrics([one.metrics for one in self.scores]),
            "published": self._published(models),
            "confusions": test.zeroshot.confusions(guesses) if test.zeroshot else [],
            "identity": self._identity(),
        }

    def _published(self, models: list[str]) -> list[dict[str, Any]]:
        return [
            {"model": name, "acc1": known / 100, "deviation": one.zeroshot.overall["acc1"].value - known / 100}
            for name, one in zip(models, self.scores, strict=True)
            if (known := self.test.published.get(name)) and one.zeroshot
        ]

    def _identity(self) -> dict[str, Any] | None:
        task = self.test.identity
        if task is None:
            return None
        open_sets = [one.identity.open_set for one in self.scores if one.identity]
        return {
            "queries": len(task.queries),
            "unknown": len(task.unknowns),
            "gallery": len(task.gallery),
            "leave_one_out": task.leave_one_out,
            "instances": instance_accuracies(task, self.rankings),
            "confusions": [
                {"instance": pair.instance, "taken_for": pair.taken_for, "counts": pair.counts}
                for pair in confused_pairs(task, self.rankings)
            ],
            "open_set_curves": [one.curve() for one in open_sets if one],
        }


class Comparison:
    """Models side by side. Add them one at a time, so that no more than one has to be in memory.

    Attributes:
        notes: What a reader of the whole report should know.
        sweeps: For some models, their `model` name, the `alpha` in use and the `points` of `sweep_alphas`.
        drift: For a run, its `agreement` with the base model.
        log: For a run, the entries of its training log.
    """

    def __init__(self, title: str, sets: list[TestSet], scoring: str = COSINE) -> None:
        self.title = title
        self.sets = [SetComparison(test) for test in sets]
        self.scoring = scoring
        self.models: list[str] = []
        self.fingerprints: list[str] = []
        self.notes: list[str] = []
        self.sweeps: list[dict[str, Any]] = []
        self.drift: dict[str, Any] | None = None
        self.log: list[dict[str, Any]] = []

    def add(self, name: str, model: Model, overlaps: list[Overlap]) -> None:
        """Score one more model. `overlaps` has an entry for each set."""
        self.models.append(name)
        self.fingerprints.append(model.encoder.fingerprint())
        for one, overlap in zip(self.sets, overlaps, strict=True):
            one.scores.append(one.test.score(model, self.scoring))
            one.overlaps.append(overlap)

    def summary(self) -> dict[str, Any]:
        """What `report.json` holds. Lists run over the models, and `changes` over those after the first."""
        return {
            "format": FORMAT,
            "title": self.title,
            "models": self.models,
            "fingerprints": self.fingerprints,
            "coverage": COVERAGE,
            "scoring": self.scoring,
            "notes": self.notes,
            "sets": {one.test.name: one.summary(self.models) for one in self.sets},
            "drift": self.drift,
            "sweeps": self.sweeps,
        }
