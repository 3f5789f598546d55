"""The identity gate: it keeps a variant only if the object in it is still the source's.

The object is described so that its setting, pose and light count for little, and compared with hard negatives.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmcontent.utils import distributed
from mmcontent.utils.hashing import digest, model_cache_key, stable_hash
from mmcontent.utils.logging import warn
from mmcontent.utils.neighbours import MAX_EXACT
from mmcontent.utils.progress import bar
from mmcontent.utils.threads import threaded
from mmcontent.variants.edits import draw_edit, load_vocabulary
from mmcontent.variants.engines.base import VariantSpec
from mmcontent.variants.engines.compose.canvas import to_bytes
from mmcontent.variants.engines.compose.engine import compose, paintable
from mmcontent.variants.hard_negatives import NEAR_DUPLICATE, NEGATIVES, HardNegatives
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import GeneratedImage

if TYPE_CHECKING:
    from mmcontent.encoders.cache import Activations

VERSION = 1  # part of the key of cached verdicts: raise it when a variant would get another
TRIALS = 64  # true composites, and as many false ones, that set a threshold
TRIAL_VOCABULARY = "store"  # for any run, so that a threshold depends on the data alone
MIN_CHANGE = 3  # the mean difference from the source, out of 255
TURN_OFF = "or turn the gate off with --no-gate or gate.enabled=false"
BATCH = 32
SIDE = 112  # of the square in which an object is described
GREY = 0.5
WEIGHTS = 1.0, 0.5, 3.0  # of the backbone's features, the local pattern and the mean colour; chosen on ETH-80's train


class Verdict(NamedTuple):
    """Whether one variant is kept. It has a score only if the gate judged it."""

    reason: str | None = None  # why the variant is rejected
    score: float | None = None
    threshold: float | None = None


class Trial(NamedTuple):
    """A composite for calibration. It is meant for `source`, and shows `shown`."""

    source: int
    shown: int
    seed: int


class IdentityGate:
    """Compares objects among the sources in `members`. All processes must call `prepare` together.

    Making one costs nothing: the model loads when `prepare` is first given a spec.
    """

    def __init__(self, sources: Sources, members: Sequence[int], settings: VariantSettings) -> None:
        self.sources = sources
        self.members = list(members)
        self.settings = settings
        self.is_exact = len(members) <= MAX_EXACT
        self.row_of = {index: row for row, index in enumerate(self.members)}
        self.outline = lru_cache(4 * BATCH)(lambda index: outline(sources.load(index, 256)))
        self.thresholds: dict[bool, float] = {}  # by whether the medium changes

    @cached_property
    def fingerprint(self) -> str:
        """A name for everything that a verdict depends on, apart from the variant."""
        records = self.sources.records
        members = [(self.sources.digests[at], records[at].instance, records[at].label) for at in self.members]
        traits = [sorted(self._protected(index)) for index in self.members]
        gate = self.settings.gate
        settings = (model_cache_key(gate.model), gate.keep, self.settings.variants.size)
        return digest(VERSION, settings, self.members, members, traits)

    def prepare(self, specs: Iterable[VariantSpec]) -> None:
        """Load the model, describe the sources and set the thresholds, as far as these specs need."""
        for changes_medium in sorted({spec.edit.changes_medium for spec in specs} - set(self.thresholds)):
            if not self.thresholds:
                self._describe_sources()
            self.thresholds[changes_medium] = self._calibrate(changes_medium)

    def judge(self, made: Sequence[tuple[VariantSpec, GeneratedImage]]) -> list[Verdict]:
        seen = describe([object_view(self.outline(spec.source), image) for spec, image in made], self.backbone)
        return [
            self._verdict(spec, image, self._score(spec.source, descriptor))
            for (spec, image), descriptor in zip(made, seen, strict=True)
        ]

    def _describe_sources(self) -> None:
        from mmcontent.encoders.backbone import load_backbone

        # Large sets stay out of the cache, where each variant would be one more file, and take half the memory.
        cache = self.settings.cache and self.is_exact
        self.backbone = load_backbone(self.settings.gate.model, cache, self.settings.precision, TURN_OFF)
        dtype = np.float32 if self.is_exact else np.float16
        self.objects = self._describe_all(self._view, self.members, dtype)
        self.shapes = self._describe_all(lambda index: flattened(self._view(index)), self.members, dtype)
        alike = self.sources.lookalikes
        search = HardNegatives(self.objects, alike.instances[self.members], alike.labels[self.members], self.is_exact)
        self.negatives = lru_cache(4 * BATCH)(search.of)

    def _verdict(self, spec: VariantSpec, image: GeneratedImage, score: float) -> Verdict:
        threshold = self.thresholds[spec.edit.changes_medium]
        reason = None
        if image.pixels.std(axis=(0, 1)).max() < 1:
            reason = "blank"
        elif spec.identity == "other":
            reason = "the object did not change" if score >= threshold else None
        elif _change(np.asarray(self.sources.load(spec.source, 256).image), image.pixels) < MIN_CHANGE:
            reason = "changed too little"
        elif score < threshold and spec.identity == "same":
            reason = "the object drifted"
        return Verdict(reason, score, threshold)

    def _score(self, source: int, seen: np.ndarray, without: str | None = None) -> float:
        """Where `seen` lies on the line from a hard negative (-1) to the source (1), for the one that it is most like.

        Some third object lies near 0. The source's own shape in a flat colour is always among the negatives,
        and the instance `without` never is.
        """
        row = self.row_of[source]
        others = [one for one in self.negatives(row) if self.sources.records[self.members[one]].instance != without]
        own = self.objects[row].astype(np.float32)
        negatives = np.vstack([self.objects[others[:NEGATIVES]], self.shapes[row]]).astype(np.float32)
        gaps = 1 - negatives @ own
        places = ((own - negatives) @ seen)[gaps > NEAR_DUPLICATE] / gaps[gaps > NEAR_DUPLICATE]
        return float(min([own @ seen, *places]))

    def _calibrate(self, changes_medium: bool) -> float:
        """A threshold from composites that show a source, and composites in which a hard negative took its place.

        That negative is then left out of the comparison, as an object that a generator invents would be.
        """
        chosen = np.resize(sorted(self.members, key=self.sources.digests.__getitem__), TRIALS).tolist()
        trials = [Trial(source, source, seed) for seed, source in enumerate(chosen)]
        for seed, source in enumerate(chosen):
            if nearest := self.negatives(self.row_of[source])[:3]:
                trials.append(Trial(source, self.members[nearest[seed % len(nearest)]], seed))
        choices = load_vocabulary(TRIAL_VOCABULARY).properties
        all_media = [choice for choice in choices["medium"] if choice.changes_medium == changes_medium]
        size = self.settings.variants.size

        def view(trial: Trial) -> np.ndarray:
            media = [choice for choice in all_media if not set(choice.removes) & self._protected(trial.source)]
            is_cut_out = self.sources.looks[trial.shown].is_cut_out
            usable = paintable(choices | {"medium": media or all_media}, is_cut_out)
            edit = draw_edit(usable, stable_hash("gate"), trial.seed)
            image = compose(self.sources.load(trial.shown, 2 * size), edit, [], trial.seed, size)
            return object_view(self.outline(trial.source), image)

        true = []
        false = []
        for trial, seen in zip(trials, self._describe_all(view, trials), strict=True):
            if trial.source == trial.shown:
                true.append(self._score(trial.source, seen))
            else:
                false.append(self._score(trial.source, seen, without=self.sources.records[trial.shown].instance))
        found = threshold(np.array(true), np.array(false), self.settings.gate.keep)
        if false and np.median(false) >= found:
            kind = "other media" if changes_medium else "photos"
            warn(f"In {kind}, the gate passes most swapped objects of its own trials. Check gate.html by eye.")
        return found

    def _protected(self, source: int) -> set[str]:
        return set(self.sources.protected[self.sources.records[source].instance])

    def _view(self, index: int) -> np.ndarray:
        return object_view(self.outline(index), as_generated(self.sources.load(index, 256)))

    def _describe_all(
        self, view: Callable[[Any], np.ndarray], items: Sequence[Any], dtype: type = np.float32
    ) -> np.ndarray:
        def describe_mine() -> list[np.ndarray]:
            mine = distributed.shard(items)
            parts: list[np.ndarray] = []
            with bar("Preparing the gate", len(mine), transient=True) as advance:
                for start in range(0, len(mine), BATCH):
                    views = list(threaded(view, mine[start : start + BATCH]))
                    parts.append(describe(views, self.backbone).astype(dtype))
                    advance(len(views))
            return parts

        return np.concatenate([part for parts in distributed.on_all(describe_mine) for part in parts])


def outline(source: Source) -> np.ndarray:
    """The mask of a source, stretched to fill a square."""
    return cv2.resize(source.cutout()[..., 3], (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def as_generated(source: Source) -> GeneratedImage:
    """A source as if an engine had painted it unchanged."""
    height, width = source.pixels.shape[:2]
    return GeneratedImage(np.asarray(source.image), source.placement(width, height))


def object_view(mask: np.ndarray, image: GeneratedImage) -> np.ndarray:
    """Whatever lies where the object should be, with the placement undone, as premultiplied RGBA."""
    large = 2 * SIDE
    pixels = cv2.warpPerspective(
        np.dstack([image.pixels, np.full(image.pixels.shape[:2], 255, np.uint8)]),
        image.placement @ np.diag([1 / large, 1 / large, 1]),
        (large, large),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / np.float32(255) * mask[..., None]


def flattened(view: np.ndarray) -> np.ndarray:
    """The same shape in one flat colour."""
    return view[..., 3:] * view.sum(axis=(0, 1)) / max(view[..., 3].sum(), 1)


def describe(views: Sequence[np.ndarray], backbone: "Activations") -> np.ndarray:
    """A unit vector for each result of `object_view`."""
    on_grey = [view[..., :3] + GREY * (1 - view[..., 3:]) for view in views]
    rows = backbone.rows([Image.fromarray(to_bytes(255 * one)) for one in on_grey])
    vectors = []
    for view, row in zip(views, rows, strict=True):
        parts = _unit(row.float().cpu().numpy()), _unit(_pattern(view), 0.3), _unit(view[..., :3].sum(axis=(0, 1)))
        vectors.append(_unit(np.concatenate([weight**0.5 * part for weight, part in zip(WEIGHTS, parts, strict=True)])))
    return np.array(vectors, np.float32)


def threshold(true: np.ndarray, false: np.ndarray, keep: float) -> float:
    """Midway between the lowest true scores and the highest false ones, but low enough to `keep` that share."""
    lowest = float(np.quantile(true, 1 - keep))
    highest = float(np.quantile(false, keep)) if len(false) else 0.0
    return min(lowest, (lowest + highest) / 2)


def _pattern(view: np.ndarray) -> np.ndarray:
    """Each place's colour relative to its surroundings, which uneven or tinted light hardly changes."""
    small = cv2.resize(view, (32, 32), interpolation=cv2.INTER_AREA)
    around = cv2.blur(small, (9, 9), borderType=cv2.BORDER_CONSTANT)
    local = around[..., :3] / (around[..., 3:] + 1e-3)
    contrast = (small[..., :3] - local * small[..., 3:]) / (local + 0.1)
    return cv2.resize(contrast, (16, 16), interpolation=cv2.INTER_AREA).ravel()


def _unit(vector: np.ndarray, floor: float = 1e-6) -> np.ndarray:
    """Shorter than `floor` stays short, so that the noise on a plain surface is not taken for a pattern."""
    return vector / max(float(np.linalg.norm(vector)), floor)


def _change(first: np.ndarray, second: np.ndarray) -> float:
    small = [cv2.resize(one, (64, 64), interpolation=cv2.INTER_AREA).astype(np.float32) for one in (first, second)]
    return float(np.abs(small[0] - small[1]).mean())
