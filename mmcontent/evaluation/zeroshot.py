"""Zero-shot classification, overall and in each domain, and how much it depends on the prompt."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mmcontent.encoders.model import Model
from mmcontent.evaluation.inputs import Data, Prompts, held_out_rows, name_of, require_slot
from mmcontent.evaluation.labels import Labelled, read_labelled
from mmcontent.evaluation.metrics import LABELS, Metric, Metrics, Resampler, as_result
from mmcontent.evaluation.ranking import rank_by_cosine
from mmcontent.records.folders import plain_names
from mmcontent.records.record import Record
from mmcontent.records.scan import usable
from mmcontent.search.scoring import equal
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import codes

TEMPLATE = "a photo of a {}."
COMPARED_TEMPLATES = ("{}", "a {} in a photo", "a photo of a {}")  # as in CLAP (Cai et al., ECCV 2024)
MAX_CONFUSIONS = 8


class ZeroShotScores(NamedTuple):
    """One model's outcome: its metrics overall and in each domain, and its class for each image."""

    overall: Metrics
    domains: dict[str | None, Metrics]
    guesses: list[str]

    @property
    def metrics(self) -> Metrics:
        """The overall metrics; and with several domains, top-1 in each, with their mean and the worst."""
        if len(self.domains) < 2:
            return self.overall
        accuracies = {domain or "no domain": metrics["acc1"] for domain, metrics in self.domains.items()}
        by_domain = np.stack([one.estimate for one in accuracies.values()], axis=1)
        return self.overall | {
            "mean_domain": Metric("zero-shot, mean of domains", _mean_of_known(by_domain)),
            "worst_domain": Metric("zero-shot, worst domain", np.nanmin(by_domain, axis=1)),
            **{f"domain/{name}": one._replace(label=f"zero-shot in {name}") for name, one in accuracies.items()},
        }


@dataclass(frozen=True)
class ZeroShotTask:
    """Images to classify by the names of their classes. Make one with `read` or `of`.

    Attributes:
        records: One for each image, labelled with a key of `names`.
        names: The words for each class.
        templates: The prompts that are averaged into one classifier.
    """

    records: list[Record]
    names: dict[str, str]
    templates: Sequence[str]

    @classmethod
    def read(cls, data: Data, templates: Sequence[str] = (), folders: str | None = None) -> "ZeroShotTask":
        """Read the data. With no templates, those that came with it are used, or else `TEMPLATE`."""
        for template in templates:
            require_slot(template)
        labelled = read_labelled(data, folders=folders)
        records = usable(held_out_rows(labelled.records, name_of(data)))
        return cls.of(labelled._replace(records=records), name_of(data), templates)

    @classmethod
    def of(cls, labelled: Labelled, name: str, templates: Sequence[str] = ()) -> "ZeroShotTask":
        """From labelled records. `name` is what messages call them."""
        images: dict[Hashable, Record] = {}
        records = [record for record in labelled.records if not record.unknown]
        plain = plain_names(record.label for record in records if record.label)
        for record in records:
            if record.label is None:
                raise UserError(
                    f"{record.origin}: {record.image.name} has no class. "
                    "Fill a 'class' column, or keep the images in one folder for each class."
                )
            label = record.label if labelled.names else plain[record.label]
            if labelled.names and label not in labelled.names:
                raise UserError(f"{record.origin}: the class '{label}' has no name. Fetch the data again.")
            if images.setdefault(record.picture, replace(record, label=label)).label != label:
                raise UserError(f"{record.origin}: {record.image.name} has a second class. Keep one.")
        names = labelled.names or {words: words for words in sorted(set(plain.values()))}
        if len(names) < 2:
            raise UserError(
                f"{name} has only the class '{next(iter(names), '')}'. Zero-shot accuracy needs two or more."
            )
        templates = templates or labelled.templates
        if not templates and all(map(str.isdigit, names.values())) and any(words[1:] for words in names.values()):
            raise UserError(
                f"The classes of {name} are numbers, which tell a text encoder nothing. Name them in words. For "
                "ImageNet's indices use `eval suite imagenet`; if the pictures show these numbers, give a --template."
            )
        return cls(list(images.values()), names, templates or [TEMPLATE])

    @property
    def prompts(self) -> Prompts:
        return Prompts(self.templates, list(self.names.values()))

    def without(self, images: Collection[Path]) -> "ZeroShotTask":
        """The same classes, without the records of these files."""
        return replace(self, records=[record for record in self.records if record.image not in images])

    def evaluate(self, model: Model) -> dict[str, Any]:
        """Score a model, and return the result as it is written to JSON."""
        return self.result(self.score(model))

    def result(self, scores: ZeroShotScores) -> dict[str, Any]:
        """The scores as they are written to JSON."""
        domains = {
            name: {key: one.value for key, one in scores.domains[name].items()} | {"n": scores.domains[name]["acc1"].n}
            for name in sorted(filter(None, scores.domains))
        }
        result = as_result("zeroshot", scores.overall, len(self.records))
        return result | {"domains": domains, "prompts": self.prompts.texts}

    def score(self, model: Model, *, brief: bool = False) -> ZeroShotScores:
        """Classify the images. A class is the mean direction of its prompts. `brief` leaves out the intervals."""
        if not model.has_text:
            raise UserError("This model has no text tower, so it cannot classify by name. Use `eval identity`.")
        classifier = model.embed_texts(self.prompts.texts).unflatten(0, (len(self.names), -1)).mean(dim=1)
        images = model.embed_images([record.picture for record in self.records])
        matches = equal([record.label for record in self.records], list(self.names))
        ranking = rank_by_cosine(images, torch.nn.functional.normalize(classifier, dim=1), matches)

        places = ranking.first_match.numpy()
        resampler = Resampler([record.instance for record in self.records], intervals=not brief)
        (overall,) = self._accuracies(places, resampler, np.zeros(len(places), int))
        domains = [record.domain for record in self.records]
        each = self._accuracies(places, resampler, codes(domains)) if len(set(domains)) > 1 else [overall]
        labels = list(self.names)
        guesses = [labels[index] for index in ranking.top[:, 0].tolist()]
        return ZeroShotScores(overall, dict(zip(dict.fromkeys(domains), each, strict=True)), guesses)

    def prompt_metrics(self, model: Model) -> Metrics:
        """Accuracy under each of `COMPARED_TEMPLATES` and under all together, as the plain mean over the domains."""

        def accuracy(*templates: str) -> np.ndarray:
            metrics = replace(self, templates=templates).score(model).metrics
            return metrics.get("mean_domain", metrics["acc1"]).estimate

        each = {template: accuracy(template) for template in COMPARED_TEMPLATES}
        points = 100 * np.array(list(each.values()))
        return {
            **{f"prompt/{template}": Metric(f"prompt “{template}”", one) for template, one in each.items()},
            "prompt_ensemble": Metric("those prompts together", accuracy(*COMPARED_TEMPLATES)),
            "prompt_range": Metric("range over prompts, in points", np.ptp(points, axis=0), is_share=False),
            "prompt_deviation": Metric("deviation over prompts, in points", points.std(axis=0), is_share=False),
        }

    def confusions(self, guesses: Sequence[Sequence[str] | None]) -> list[dict[str, Any]]:
        """The commonest mistakes in several models' guesses, with how often each makes them. None is no guesses."""
        truth = [str(record.label) for record in self.records]
        mistakes = [
            None if one is None else Counter(pair for pair in zip(truth, one, strict=True) if pair[0] != pair[1])
            for one in guesses
        ]
        return [
            {
                "class": self.names[label],
                "taken_for": self.names[guess],
                "counts": [None if one is None else one[label, guess] for one in mistakes],
            }
            for (label, guess), _ in sum(filter(None, mistakes), Counter()).most_common(MAX_CONFUSIONS)
        ]

    def _accuracies(self, places: np.ndarray, resampler: Resampler, parts: np.ndarray) -> list[Metrics]:
        """The metrics within each part of the images, given the rank of each image's true class."""
        estimates = {"acc1": resampler.means(places == 0, parts)}
        if len(self.names) > 5:
            estimates["acc5"] = resampler.means(places < 5, parts)
        cells = list(zip(parts.tolist(), (record.label for record in self.records), strict=True))
        recalls = resampler.means(places == 0, codes(cells))
        part_of_cell = np.array([part for part, _ in dict.fromkeys(cells)])
        sizes = np.bincount(parts).tolist()
        per_class = [_mean_of_known(recalls[:, part_of_cell == part]) for part in range(len(sizes))]
        estimates["mean_per_class_recall"] = np.stack(per_class, axis=1)
        return [
            {key: Metric(LABELS[key], one[:, part], n=size) for key, one in estimates.items()}
            for part, size in enumerate(sizes)
        ]


def _mean_of_known(estimates: np.ndarray) -> np.ndarray:
    """The plain mean of the columns of `Resampler.means`, without the parts that a resample misses."""
    with np.errstate(invalid="ignore"):
        return np.nansum(estimates, axis=1) / (~np.isnan(estimates)).sum(axis=1)
