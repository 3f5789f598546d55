"""The identity gate: it keeps a variant only if the object in it is still the source's."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

import cv2
import numpy as np

from mmcontent.config.schema import Recipe
from mmcontent.encoders.backbone import load_backbone
from mmcontent.utils import distributed
from mmcontent.utils.hashing import digest, model_cache_key, stable_hash
from mmcontent.utils.logging import warn
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import threaded
from mmcontent.variants.edits import draw_edit, load_vocabulary
from mmcontent.variants.engines.compose.effects import compose, paintable
from mmcontent.variants.gate.descriptors import as_painting, describe, flattened, outline, through
from mmcontent.variants.gate.verdicts import Verdict
from mmcontent.variants.sources import Sources
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import GeneratedImage

VERSION = 1  # part of the key of cached verdicts: raise it when a variant would get another
RIVALS = 8
NEAR_DUPLICATE = 0.01  # descriptors nearer than this, as 1 - cos, are of one picture and cannot be told apart
TRIALS = 64  # composites of each truth that set a threshold
MIN_CHANGE = 3  # the mean difference from the source, out of 255
BATCH = 32


class Gate:
    """Compares objects among the sources in `members`. All processes must call `prepare` together."""

    def __init__(self, sources: Sources, members: Sequence[int], recipe: Recipe) -> None:
        self.sources, self.members, self.recipe = sources, list(members), recipe
        self.row_of = {index: row for row, index in enumerate(self.members)}
        self.outline = lru_cache(4 * BATCH)(lambda index: outline(sources.load(index, 256)))
        self.rivals = lru_cache(4 * BATCH)(self._rivals)
        self.thresholds: dict[bool, float] = {}  # by whether the medium changes
        records = [(sources.digests[at], sources.records[at].instance, sources.records[at].label) for at in members]
        traits = [sorted(self._protected(index)) for index in members]
        settings = model_cache_key(recipe.gate.model), recipe.gate.keep, recipe.variants.size
        self.fingerprint = digest(VERSION, settings, self.members, records, traits)

    def prepare(self, orders: Iterable[VariantSpec]) -> None:
        """Load the model, describe the sources and set the thresholds, as far as these orders need."""
        for changes_medium in sorted({order.edit.changes_medium for order in orders} - set(self.thresholds)):
            if not self.thresholds:
                self.backbone = load_backbone(self.recipe.gate.model, cache=self.recipe.cache is not False)
                self.objects = self._describe_all(self._view, self.members)
                self.shapes = self._describe_all(lambda index: flattened(self._view(index)), self.members)
            self.thresholds[changes_medium] = self._calibrate(changes_medium)

    def judge(self, made: Sequence[tuple[VariantSpec, GeneratedImage]]) -> list[Verdict]:
        scores = self.scores([(order.source, painting) for order, painting in made])
        return [self._verdict(order, painting, score) for (order, painting), score in zip(made, scores, strict=True)]

    def scores(self, made: Sequence[tuple[int, GeneratedImage]]) -> list[float]:
        seen = describe([through(self.outline(source), painting) for source, painting in made], self.backbone)
        return [self._score(source, one) for (source, _), one in zip(made, seen, strict=True)]

    def _verdict(self, order: VariantSpec, painting: GeneratedImage, score: float) -> Verdict:
        threshold, reason = self.thresholds[order.edit.changes_medium], None
        if painting.pixels.std(axis=(0, 1)).max() < 1:
            reason = "blank"
        elif order.mode == "lookalike":
            reason = "the object did not change" if score >= threshold else None
        elif _change(as_painting(self.sources.load(order.source, 256)).pixels, painting.pixels) < MIN_CHANGE:
            reason = "changed too little"
        elif score < threshold and order.mode != "caption":  # which never meant to keep the object
            reason = "the object drifted"
        return Verdict(reason, score, threshold)

    def _score(self, source: int, seen: np.ndarray, without: Collection[str] = ()) -> float:
        """Where `seen` lies on the line from a rival (-1) to the source (1), for the rival that it is most like.

        Some third object lies near 0. The source's own shape in a flat colour is always among the rivals.
        """
        row = self.row_of[source]
        others = [self.row_of[one] for one in self.rivals(source) if self.sources.records[one].instance not in without]
        own, rivals = self.objects[row], np.vstack([self.objects[others[:RIVALS]], self.shapes[row]])
        gaps = 1 - rivals @ own
        places = ((own - rivals) @ seen)[gaps > NEAR_DUPLICATE] / gaps[gaps > NEAR_DUPLICATE]
        return float(min([own @ seen, *places]))

    def _rivals(self, source: int) -> list[int]:
        """The nearest picture of each other instance, nearest first: those of the source's class, if it has any."""
        records, gaps = self.sources.records, 1 - self.objects @ self.objects[self.row_of[source]]
        labels, instances = (
            self.sources.lookalikes.labels[self.members],
            self.sources.lookalikes.instances[self.members],
        )
        is_other = (instances != instances[self.row_of[source]]) & (gaps > NEAR_DUPLICATE)
        is_kin = is_other & (labels == labels[self.row_of[source]])
        rows = np.flatnonzero(is_kin if is_kin.any() else is_other)
        nearest: dict[str, int] = {}
        for row in rows[np.argsort(gaps[rows], kind="stable")]:
            nearest.setdefault(records[self.members[row]].instance, self.members[row])
            if len(nearest) > RIVALS:
                break
        return list(nearest.values())

    def _calibrate(self, changes_medium: bool) -> float:
        """From composites that show a source, and composites in which one of its nearest rivals took its place.

        That rival is then left out of the comparison, as an object that a generator invents would be.
        """
        chosen = np.resize(sorted(self.members, key=self.sources.digests.__getitem__), TRIALS).tolist()
        pairs = [(source, source, turn) for turn, source in enumerate(chosen)]
        pairs += [
            (one, near[turn % len(near)], turn) for turn, one in enumerate(chosen) if (near := self.rivals(one)[:3])
        ]
        choices = load_vocabulary().properties
        choices["medium"] = [one for one in choices["medium"] if bool(one.removes) == changes_medium]

        def view(trial: tuple[int, int, int]) -> np.ndarray:
            source, shown, turn = trial
            media = [one for one in choices["medium"] if not set(one.removes) & self._protected(source)]
            usable = paintable(
                choices | {"medium": media or choices["medium"]}, self.sources.looks[shown].is_cut_out, False
            )
            edit, size = draw_edit(usable, stable_hash("gate"), turn), self.recipe.variants.size
            return through(self.outline(source), compose(self.sources.load(shown, 2 * size), edit, [], turn, size))

        true, false = [], []
        for (source, shown, _), seen in zip(pairs, self._describe_all(view, pairs), strict=True):
            if source == shown:
                true.append(self._score(source, seen))
            else:
                false.append(self._score(source, seen, without=[self.sources.records[shown].instance]))
        found = threshold(np.array(true), np.array(false), self.recipe.gate.keep)
        if false and np.median(false) >= found:
            kind = "other media" if changes_medium else "photos"
            warn(f"In {kind}, the gate passes most swapped objects of its own trials. Check gate.html by eye.")
        return found

    def _protected(self, source: int) -> set[str]:
        return set(self.sources.protected[self.sources.records[source].instance])

    def _view(self, index: int) -> np.ndarray:
        return through(self.outline(index), as_painting(self.sources.load(index, 256)))

    def _describe_all(self, view: Callable[..., np.ndarray], items: Sequence[object]) -> np.ndarray:
        def mine() -> list[np.ndarray]:
            share, parts = distributed.shard(items), []
            with bar("Preparing the gate", len(share), transient=True) as advance:
                for start in range(0, len(share), BATCH):
                    parts.append(describe(list(threaded(view, share[start : start + BATCH])), self.backbone))
                    advance(len(parts[-1]))
            return parts

        return np.concatenate([part for parts in distributed.all_gather_object(mine) for part in parts])


def threshold(true: np.ndarray, false: np.ndarray, keep: float) -> float:
    """Midway between the lowest true scores and the highest false ones, but low enough to `keep` that share."""
    lowest = float(np.quantile(true, 1 - keep))
    highest = float(np.quantile(false, keep)) if len(false) else 0.0
    return min(lowest, (lowest + highest) / 2)


def _change(first: np.ndarray, second: np.ndarray) -> float:
    small = [cv2.resize(one, (64, 64), interpolation=cv2.INTER_AREA).astype(np.float32) for one in (first, second)]
    return float(np.abs(small[0] - small[1]).mean())
