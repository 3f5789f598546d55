"""The scores of several models on the same test sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmcontent.config.migrate import FORMAT
from mmcontent.encoders.model import Model
from mmcontent.evaluation.metrics import COVERAGE, Metric, Metrics, compare_metrics
from mmcontent.evaluation.mistakes import confused_pairs, instance_accuracies
from mmcontent.evaluation.ranking import Ranking
from mmcontent.evaluation.testsets import SetScores, TestSet


@dataclass
class Comparison:
    """Models side by side. Add them one at a time, so that only one has to be in memory.

    Attributes:
        scoring: How identity is scored.
        headline: The rows of a suite's headline table: for each label, the metrics whose mean it shows.
        summary: For a run, whether the model got better, in plain sentences.
        notes: What a reader of the whole report should know.
        sweeps: For some models, their `model` name, the `alpha` in use and the `points` of `sweep_alphas`.
        log: For a run, the entries of its training log.
        scores: By the name of a set, each model's scores on it.
    """

    title: str
    tests: Sequence[TestSet]
    scoring: str
    headline: Mapping[str, Sequence[str]] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sweeps: list[dict[str, Any]] = field(default_factory=list)
    log: list[dict[str, Any]] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    scores: dict[str, list[SetScores]] = field(default_factory=dict)

    def add(self, name: str, model: Model) -> None:
        """Score one more model."""
        self.models.append(name)
        self.fingerprints.append(model.encoder.fingerprint())
        for test in self.tests:
            self.scores.setdefault(test.name, []).append(test.score(model, self.scoring))

    def rankings(self, test: TestSet) -> list[Ranking]:
        """Each model's ranking in the set's identity task."""
        return [one.identity.ranking for one in self.scores[test.name] if one.identity]

    def figures(self, test: TestSet) -> dict[str, dict[str, Any]]:
        return compare_metrics([one.metrics for one in self.scores[test.name]])

    def report(self) -> dict[str, Any]:
        """What `report.json` holds. Lists run over the models, and `changes` over those after the first."""
        headline = compare_metrics([self._headline_metrics(model) for model in range(len(self.models))])
        notes = list(self.notes)
        if absent := [label for label in self.headline if label not in headline]:
            notes.append(f"These rows of the headline lack a set or a metric, and are left out: {'; '.join(absent)}.")
        return {
            "format": FORMAT,
            "title": self.title,
            "models": self.models,
            "fingerprints": self.fingerprints,
            "coverage": COVERAGE,
            "scoring": self.scoring,
            "summary": self.summary,
            "notes": notes,
            "headline": {label: figure | {"metrics": self.headline[label]} for label, figure in headline.items()},
            "sets": {test.name: self._report_on(test) for test in self.tests},
            "sweeps": self.sweeps,
        }

    def _headline_metrics(self, model: int) -> Metrics:
        known = {}
        for index, (name, scores) in enumerate(self.scores.items()):
            for key, metric in scores[model].metrics.items():
                # Every set is resampled from one seed. Rotating the resamples makes those of two sets independent.
                estimate = np.append(metric.value, np.roll(metric.estimate[1:], index))
                known[f"{name}/{key}"] = metric._replace(estimate=estimate)
        metrics = {}
        for label, keys in self.headline.items():
            if all(key in known for key in keys):
                parts = [known[key] for key in keys]
                length = min(len(part.estimate) for part in parts)  # 1 if a part has no interval
                mean = np.mean([part.estimate[:length] for part in parts], axis=0)
                metrics[label] = Metric(label, mean, parts[0].is_share, n=parts[0].n if len(parts) == 1 else None)
        return metrics

    def _report_on(self, test: TestSet) -> dict[str, Any]:
        scores = self.scores[test.name]
        guesses = [one.zeroshot.guesses if one.zeroshot else None for one in scores]
        return {
            "n": len({record.picture for record in test.records}),
            "notes": list(test.notes),
            "overlaps": [model in test.trained_models for model in range(len(self.models))],
            "figures": self.figures(test),
            "prompts": {task: prompts._asdict() for task, prompts in test.prompts.items()},
            "published": [
                {"model": name, "acc1": known / 100, "deviation": one.zeroshot.overall["acc1"].value - known / 100}
                for name, one in zip(self.models, scores, strict=True)
                if (known := test.published.get(name)) and one.zeroshot
            ],
            "confusions": test.zeroshot.confusions(guesses) if test.zeroshot else [],
            "identity": test.identity
            and {
                "queries": len(test.identity.queries),
                "unknown": len(test.identity.unknowns),
                "copies": test.identity.copies,
                "gallery": len(test.identity.gallery),
                "leave_one_out": test.identity.leave_one_out,
                "instances": instance_accuracies(test.identity, self.rankings(test)),
                "confusions": [
                    {"instance": pair.instance, "taken_for": pair.taken_for, "counts": pair.counts}
                    for pair in confused_pairs(test.identity, self.rankings(test))
                ],
                "open_set_curves": [
                    one.identity.open_set.curve() for one in scores if one.identity and one.identity.open_set
                ],
            },
        }
