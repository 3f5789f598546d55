"""Zero-shot classification, overall and in each domain."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from mmcontent.encoders.model import Model
from mmcontent.errors import UserError
from mmcontent.evaluation.inputs import FORMAT, fill, read_usable, require_slot
from mmcontent.progress import warn
from mmcontent.records.folders import BY_CLASS
from mmcontent.records.record import Record

TEMPLATE = "a photo of a {}."


@dataclass
class ZeroShotTask:
    records: list[Record]  # one for each image
    classes: list[str]
    templates: Sequence[str]

    @classmethod
    def read(
        cls, data: str | Path, templates: Sequence[str] = (TEMPLATE,), folders: str | None = None
    ) -> "ZeroShotTask":
        for template in templates:
            require_slot(template)
        images: dict[Path, Record] = {}
        for record in read_usable(data, folders, BY_CLASS):
            if record.label is None:
                raise UserError(
                    f"{record.origin}: {record.image.name} has no class. "
                    "Fill a 'class' column, or keep the images in one folder for each class."
                )
            if images.setdefault(record.image, record).label != record.label:
                raise UserError(f"{record.origin}: {record.image.name} has a second class. Keep one.")
        classes = sorted({str(record.label) for record in images.values()})
        if len(classes) < 2:
            raise UserError(f"{data} has only the class '{classes[0]}'. Zero-shot accuracy needs two or more.")
        if all(name.removeprefix("n").isdigit() for name in classes):
            warn(f"The classes of {data} are numbers, which mean nothing to a text encoder. Name them in words.")
        return cls(list(images.values()), classes, templates)

    def evaluate(self, model: Model) -> dict[str, Any]:
        prompts = [fill(template, name.replace("_", " ")) for name in self.classes for template in self.templates]
        classifier = model.embed_texts(prompts).unflatten(0, (len(self.classes), -1)).mean(dim=1)
        classifier = torch.nn.functional.normalize(classifier, dim=1)
        images = model.embed_images([record.image for record in self.records])
        guesses = torch.cat([(chunk @ classifier.T).argmax(dim=1) for chunk in images.split(4096)]).tolist()
        outcomes = [(r, self.classes[guess] == r.label) for r, guess in zip(self.records, guesses, strict=True)]
        domains = sorted({record.domain for record in self.records if record.domain})
        return {
            "format": FORMAT,
            "task": "zeroshot",
            "n": len(outcomes),
            "metrics": _metrics(outcomes),
            "domains": {name: _metrics([one for one in outcomes if one[0].domain == name]) for name in domains},
        }


def _metrics(outcomes: Sequence[tuple[Record, bool]]) -> dict[str, float]:
    by_class = defaultdict(list)
    for record, is_right in outcomes:
        by_class[record.label].append(is_right)
    return {
        "acc1": fmean(is_right for _, is_right in outcomes),
        "mean_per_class_recall": fmean(map(fmean, by_class.values())),
        "n": len(outcomes),
    }
