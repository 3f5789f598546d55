"""A test set: data with the tasks that it is scored on."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure
from mmcontent.evaluation.geometry import geometry_figures
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.inputs import read_usable, require_slot, usable
from mmcontent.evaluation.labels import imagenet_templates, read_labelled
from mmcontent.evaluation.probes import few_shot_figures
from mmcontent.evaluation.retrieval import retrieval_figures
from mmcontent.evaluation.suites import Entry, Task
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.folders import BY_CLASS, BY_INSTANCE
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError


@dataclass
class TestSet:
    __test__ = False  # for pytest, which would collect it

    name: str
    records: list[Record]
    tasks: list[Task]
    zeroshot: ZeroShotTask | None = None
    identity: IdentityTask | None = None
    published: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, name: str, entry: Entry) -> "TestSet":
        templates = imagenet_templates() if entry.templates == ["imagenet"] else entry.templates
        for template in templates:
            require_slot(template)
        usual = BY_INSTANCE if entry.gallery or "identity" in entry.tasks else BY_CLASS
        labelled = read_labelled(entry.data[0], entry.labels, entry.folders, usual)
        records = usable(labelled.records)
        made = cls(name, records, list(entry.tasks) or _possible(records, entry), published=entry.published)
        if {"zeroshot", "prompts", "probe"} & set(made.tasks):
            made.zeroshot = ZeroShotTask.of(labelled._replace(records=records), name, templates)
        if "identity" in made.tasks:
            gallery = read_usable(entry.gallery, entry.folders, BY_INSTANCE) if entry.gallery else None
            made.identity = IdentityTask.of(records, gallery, name=name)
        if "retrieval" in made.tasks and not any(record.caption for record in records):
            raise UserError(f"{name} has no captions to retrieve. Add a 'caption' column, or drop that task.")
        if entry.images and entry.images != len(made.pictures):
            made.notes.append(
                f"This copy has {len(made.pictures):,} images and the whole set {entry.images:,}, "
                "so its figures cannot be compared with published ones."
            )
        return made

    @property
    def pictures(self) -> list[Record]:
        return list({record.image: record for record in reversed(self.records)}.values())[::-1]

    def figures(self, model: Model) -> dict[str, Figure]:
        """Under keys such as `zeroshot/acc1`."""
        zeroshot: Any = self.zeroshot
        identity: Any = self.identity
        work = {
            "identity": lambda: identity.figures(model),
            "zeroshot": lambda: zeroshot.figures(model),
            "prompts": lambda: zeroshot.prompt_figures(model),
            "probe": lambda: few_shot_figures(zeroshot.records, model),
            "retrieval": lambda: retrieval_figures(self.records, model),
            "geometry": lambda: geometry_figures(self.pictures, model),
        }
        return {f"{task}/{key}": one for task in work if task in self.tasks for key, one in work[task]().items()}


def _possible(records: list[Record], entry: Entry) -> list[Task]:
    has_classes = all(record.label for record in records) and len({record.label for record in records}) > 1
    views = Counter(instance for _, instance in {(record.image, record.instance) for record in records})
    possible: dict[Task, bool] = {
        "zeroshot": has_classes,
        "prompts": has_classes,
        "probe": has_classes,
        "identity": bool(entry.gallery) or max(views.values()) > 1,
        "retrieval": len({record.caption for record in records if record.caption}) > 1,
        "geometry": True,
    }
    return [task for task, is_possible in possible.items() if is_possible]
