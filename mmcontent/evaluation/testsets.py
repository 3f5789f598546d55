"""A test set: data with the tasks that it is scored on."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mmcontent.encoders.model import Model
from mmcontent.evaluation.geometry import geometry_metrics
from mmcontent.evaluation.identity import COSINE, TEMPLATE, IdentityScores, IdentityTask
from mmcontent.evaluation.labels import imagenet_templates, read_labelled
from mmcontent.evaluation.metrics import Metrics
from mmcontent.evaluation.overlap import OverlapCheck
from mmcontent.evaluation.probes import few_shot_metrics
from mmcontent.evaluation.retrieval import retrieval_metrics
from mmcontent.evaluation.suites import Entry, Task
from mmcontent.evaluation.zeroshot import ZeroShotScores, ZeroShotTask
from mmcontent.records.folders import BY_CLASS, BY_INSTANCE
from mmcontent.records.record import Record
from mmcontent.search.inputs import require_slot, usable, warn_of_splits
from mmcontent.utils.errors import UserError


class SetScores(NamedTuple):
    """One model's outcome on one set. The keys of `metrics` begin with the task, as in `zeroshot/acc1`."""

    metrics: Metrics
    identity: IdentityScores | None
    zeroshot: ZeroShotScores | None


@dataclass
class TestSet:
    """Data and its tasks.

    Attributes:
        published: Top-1 in percent, by model.
        notes: What a reader of the scores should know.
    """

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
        """Read one entry of a suite. If it names no tasks, it gets all that its data allows."""
        templates = imagenet_templates() if entry.templates == ["imagenet"] else entry.templates
        for template in templates:
            require_slot(template)
        usual = BY_INSTANCE if entry.gallery is not None or "identity" in entry.tasks else BY_CLASS
        labelled = read_labelled(entry.data[0], entry.labels, entry.folders, usual)
        records = usable(labelled.records)
        made = cls(name, records, list(entry.tasks) or _possible_tasks(records, entry), published=entry.published)
        if {"zeroshot", "prompts", "probe"} & set(made.tasks):
            made.zeroshot = ZeroShotTask.of(labelled._replace(records=records), name, templates)
        if "identity" in made.tasks:
            made.identity = IdentityTask.with_gallery(records, entry.gallery, TEMPLATE, entry.folders, name)
        else:
            warn_of_splits(records, name)
        if "retrieval" in made.tasks and not any(record.caption for record in records):
            raise UserError(f"{name} has no captions to retrieve. Add a 'caption' column, or drop that task.")
        if entry.images and entry.images != len(made.pictures):
            made.notes.append(
                f"This copy has {len(made.pictures):,} images and the whole set {entry.images:,}, "
                "so its scores cannot be compared with published ones."
            )
        return made

    @property
    def pictures(self) -> list[Record]:
        """The first record of each image."""
        first: dict[object, Record] = {}
        for record in self.records:
            first.setdefault(record.image, record)
        return list(first.values())

    @cached_property
    def overlap(self) -> OverlapCheck:
        return OverlapCheck(self.identity.all_queries if self.identity else self.records, self.name)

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
        if self.zeroshot and "probe" in self.tasks:
            by_task["probe"] = few_shot_metrics(self.zeroshot.records, model)
        if "retrieval" in self.tasks and model.has_text:
            by_task["retrieval"] = retrieval_metrics(self.records, model)
        if "geometry" in self.tasks:
            by_task["geometry"] = geometry_metrics(self.pictures, model)
        metrics = {f"{task}/{key}": metric for task, found in by_task.items() for key, metric in found.items()}
        return SetScores(metrics, identity, zeroshot)


def _possible_tasks(records: list[Record], entry: Entry) -> list[Task]:
    has_classes = all(record.label for record in records) and len({record.label for record in records}) > 1
    occasions = Counter(instance for instance, _ in {(one.instance, one.group or one.image) for one in records})
    possible: dict[Task, bool] = {
        "zeroshot": has_classes,
        "prompts": has_classes,
        "probe": has_classes,
        "identity": entry.gallery is not None or max(occasions.values()) > 1,
        "retrieval": len({record.caption for record in records if record.caption}) > 1,
        "geometry": True,
    }
    return [task for task, is_possible in possible.items() if is_possible]
