"""Zero-shot classification, overall and in each domain, and how much it depends on the prompt."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure, Resampler, codes
from mmcontent.evaluation.inputs import FORMAT, fill, require_slot, usable
from mmcontent.evaluation.labels import Labelled, read_labelled
from mmcontent.evaluation.ranking import SHOWN, Ranking, equal, rank
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

TEMPLATE = "a photo of a {}."
RIVAL_TEMPLATES = ("{}", "a {} in a photo", "a photo of a {}")  # as in CLAP (Cai et al., ECCV 2024)
MAX_CONFUSIONS = 8


@dataclass
class ZeroShotTask:
    records: list[Record]  # one for each image, labelled with a key of `names`
    names: dict[str, str]
    templates: Sequence[str]

    @classmethod
    def read(cls, data: str | Path, templates: Sequence[str] = (), folders: str | None = None) -> "ZeroShotTask":
        for template in templates:
            require_slot(template)
        labelled = read_labelled(data, folders=folders)
        return cls.of(labelled._replace(records=usable(labelled.records)), str(data), templates)

    @classmethod
    def of(cls, labelled: Labelled, name: str, templates: Sequence[str] = ()) -> "ZeroShotTask":
        images: dict[Path, Record] = {}
        spellings: dict[str, str] = {}
        for record in labelled.records:
            if record.label is None:
                raise UserError(
                    f"{record.origin}: {record.image.name} has no class. "
                    "Fill a 'class' column, or keep the images in one folder for each class."
                )
            label = record.label
            if labelled.names is None:  # domains may spell one class as Alarm_Clock and as alarm clock
                label = spellings.setdefault(label.replace("_", " ").casefold(), label.replace("_", " "))
            elif label not in labelled.names:
                raise UserError(f"{record.origin}: the class '{label}' has no name. Fetch the data again.")
            if images.setdefault(record.image, replace(record, label=label)).label != label:
                raise UserError(f"{record.origin}: {record.image.name} has a second class. Keep one.")
        names = labelled.names or {words: words for words in sorted(spellings.values())}
        if len(names) < 2:
            raise UserError(f"{name} has only the class '{next(iter(names))}'. Zero-shot accuracy needs two or more.")
        if all(words.isdigit() for words in names.values()):
            warn(f"The classes of {name} are numbers, which mean nothing to a text encoder. Name them in words.")
        return cls(list(images.values()), names, templates or labelled.templates or [TEMPLATE])

    def classify(self, model: Model, templates: Sequence[str] = ()) -> Ranking:
        """The classes in order for each image. A class is the mean direction of its prompts."""
        prompts = [fill(template, name) for name in self.names.values() for template in templates or self.templates]
        classifier = model.embed_texts(prompts).unflatten(0, (len(self.names), -1)).mean(dim=1)
        images = model.embed_images([record.image for record in self.records])
        matches = equal([record.label for record in self.records], self.names)
        return rank(images, torch.nn.functional.normalize(classifier, dim=1), matches)

    def evaluate(self, model: Model) -> dict[str, Any]:
        outcomes = list(zip(self.records, self.classify(model).first_match.tolist(), strict=True))
        domains = sorted({record.domain for record in self.records if record.domain})
        return {
            "format": FORMAT,
            "task": "zeroshot",
            "n": len(outcomes),
            "metrics": self._metrics(outcomes),
            "domains": {name: self._metrics([one for one in outcomes if one[0].domain == name]) for name in domains},
        }

    def figures(self, model: Model) -> dict[str, Figure]:
        places, resampler = self.classify(model).first_match.numpy(), self._resampler()
        by_class = resampler.means(places == 0, codes([record.label for record in self.records]))
        figures = {"acc1": Figure("zero-shot, top-1", resampler.mean(places == 0))}
        if len(self.names) > SHOWN:
            figures["acc5"] = Figure("zero-shot, top-5", resampler.mean(places < 5))
        figures["mean_per_class_recall"] = Figure("zero-shot, mean per class", np.nanmean(by_class, axis=1))
        domains = [record.domain or "no domain" for record in self.records]
        if len(set(domains)) > 1:
            by_domain = resampler.means(places == 0, codes(domains))
            figures["mean_domain"] = Figure("zero-shot, mean of domains", np.nanmean(by_domain, axis=1))
            figures["worst_domain"] = Figure("zero-shot, worst domain", np.nanmin(by_domain, axis=1))
            for domain, estimate in zip(dict.fromkeys(domains), by_domain.T, strict=True):
                figures[f"domain/{domain}"] = Figure(f"zero-shot in {domain}", estimate, domain=domain)
        return figures

    def prompt_figures(self, model: Model) -> dict[str, Figure]:
        """Each accuracy is the plain mean over the domains."""
        resampler, domains = self._resampler(), codes([record.domain for record in self.records])

        def accuracy(*templates: str) -> np.ndarray:
            return np.nanmean(
                resampler.means(self.classify(model, templates).first_match.numpy() == 0, domains), axis=1
            )

        each = {template: accuracy(template) for template in RIVAL_TEMPLATES}
        points = 100 * np.array(list(each.values()))
        return {
            **{f"prompt/{template}": Figure(f"prompt “{template}”", one) for template, one in each.items()},
            "prompt_ensemble": Figure("those prompts together", accuracy(*RIVAL_TEMPLATES)),
            "prompt_range": Figure("range over prompts, in points", np.ptp(points, axis=0), is_share=False),
            "prompt_deviation": Figure("deviation over prompts, in points", points.std(axis=0), is_share=False),
        }

    def guesses(self, model: Model) -> list[str]:
        ranking, labels = self.classify(model), list(self.names)
        # Where the first classes tie, `top` may hold either, and `first_match` has the say.
        wrong = [
            [labels[at] for at in top if labels[at] != one.label]
            for one, top in zip(self.records, ranking.top.tolist(), strict=True)
        ]
        return [
            others[0] if place else str(record.label)
            for record, place, others in zip(self.records, ranking.first_match.tolist(), wrong, strict=True)
        ]

    def confusions(self, guesses: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        """The commonest mistakes of several models, with how often each model makes them."""
        truth = [str(record.label) for record in self.records]
        counts = [Counter(pair for pair in zip(truth, one, strict=True) if pair[0] != pair[1]) for one in guesses]
        return [
            {"class": self.names[pair[0]], "taken_for": self.names[pair[1]], "counts": [one[pair] for one in counts]}
            for pair, _ in sum(counts, Counter()).most_common(MAX_CONFUSIONS)
        ]

    def _resampler(self) -> Resampler:
        return Resampler([record.instance for record in self.records])

    def _metrics(self, outcomes: Sequence[tuple[Record, int]]) -> dict[str, float]:
        by_class = defaultdict(list)
        for record, place in outcomes:
            by_class[record.label].append(place == 0)
        return {
            "acc1": fmean(place == 0 for _, place in outcomes),
            **({"acc5": fmean(place < 5 for _, place in outcomes)} if len(self.names) > SHOWN else {}),
            "mean_per_class_recall": fmean(map(fmean, by_class.values())),
            "n": len(outcomes),
        }
