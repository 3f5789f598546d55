"""Finding the traits that distinguish an instance from its look-alikes, which no edit may remove."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmcontent.records.record import Record
from mmcontent.utils.grouping import codes, indices_by_code
from mmcontent.utils.neighbours import MAX_EXACT, nearest_neighbours
from mmcontent.variants.captions.prompts import Prompt, content_words
from mmcontent.variants.captions.words import COLOUR_WORDS
from mmcontent.variants.edits import Trait
from mmcontent.variants.masks.cutouts import Source

TRAIT_COLUMNS: dict[Trait, set[str]] = {
    "colour": {"colour", "color"},
    "texture": {"texture", "pattern", "material"},
}
SAME_OUTLINE = 0.8  # overlap of two masks, or correlation of two edge maps
SAME_COLOUR = 12.0  # distance in CIELAB
GRID = 16
CROWD = 64  # in large data, an image with this many look-alikes keeps all its traits unexamined

# For finding instances that look like another one when turned, as arrows do.
POLAR_SIDE = 64
RINGS = 8
ANGLES = 48
MIN_TURN = 3  # in steps of 7.5 degrees; every edit may tilt by less
CANDIDATES = 6
SAME_PATTERN = 0.7  # the correlation of two pictures once one is turned
MIN_GAIN = 0.2  # over their correlation as they stand
SAME_RINGS = 0.15  # the root mean square difference of their rings, in RGB from 0 to 1
MIN_CONTRAST = 0.05  # around the rings; an orange has less, and looks the same however it lies


class Look(NamedTuple):
    """A rough description of one source image."""

    outline: np.ndarray  # a unit vector: the mask, or the edges of an image that has none
    colours: np.ndarray  # CIELAB, of sixteen regions
    is_cut_out: bool
    polar: np.ndarray = np.zeros(0)  # the object sampled along rings, for comparing it at any angle

    @classmethod
    def of(cls, source: Source) -> "Look":
        cutout = source.cutout()
        regions = cv2.resize(cutout, (4, 4), interpolation=cv2.INTER_AREA) + 0.1 * cutout.mean(axis=(0, 1))
        colours = cv2.cvtColor(regions[..., :3] / regions[..., 3:], cv2.COLOR_RGB2Lab).reshape(-1, 3)
        if source.mask is None:
            small = cv2.resize(source.pixels, (4 * GRID, 4 * GRID), interpolation=cv2.INTER_AREA)
            shape = np.hypot(*np.gradient(small, axis=(0, 1))).max(axis=2)
        else:
            spare = [max(cutout.shape[:2]) - side for side in cutout.shape[:2]]
            shape = np.pad(cutout[..., 3], [(room // 2, room - room // 2) for room in spare])
        outline = cv2.resize(shape, (GRID, GRID), interpolation=cv2.INTER_AREA).ravel()
        outline = outline - (outline.mean() if source.mask is None else 0.5)
        return cls(outline / (np.linalg.norm(outline) + 1e-8), colours, source.mask is not None, polar_map(cutout))


class LookAlikes:
    """Images of two instances look alike if they share a class, an outline, or a caption but for colour."""

    def __init__(self, records: Sequence[Record], looks: Sequence[Look]) -> None:
        self.records = records
        self.outlines = np.array([look.outline for look in looks])
        self.colours = np.array([look.colours for look in looks])
        prompts = map(Prompt.of, records)
        self.subjects = [content_words(prompt.subject) if prompt else "" for prompt in prompts]
        self.instances = _codes([record.instance for record in records])
        self.labels = _codes([record.label for record in records])
        self.names = _codes([" ".join(COLOUR_WORDS.sub("", subject).split()) for subject in self.subjects])

    def resembling(self, index: int, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Which of the images `among` show the instance of image `index` or a look-alike."""
        alike = self.outlines[among] @ self.outlines[index] > SAME_OUTLINE
        for numbers in (self.instances, self.labels, self.names):
            alike |= numbers[among] == numbers[index]
        return alike

    def protected(self) -> dict[str, set[Trait]]:
        """For each instance, the traits that its words name or that set it apart from a look-alike."""
        count = len(self.records)
        if count <= MAX_EXACT:
            alike: Iterator[np.ndarray | None] = (np.flatnonzero(self.resembling(index)) for index in range(count))
        else:
            alike = self._indexed_lookalikes()
        traits: dict[str, set[Trait]] = defaultdict(set)
        for index, (record, others) in enumerate(zip(self.records, alike, strict=True)):
            mine = traits[record.instance]
            mine.update(trait for trait, columns in TRAIT_COLUMNS.items() if columns & set(record.content))
            if COLOUR_WORDS.search(self.subjects[index]):
                mine.add("colour")
            mine.update(TRAIT_COLUMNS if others is None else self._differing(index, others))
        return traits

    def _differing(self, index: int, others: np.ndarray) -> Iterator[Trait]:
        """The traits in which an image differs from these look-alikes."""
        others = others[self.instances[others] != self.instances[index]]
        differences = self.colours[others] - self.colours[index]
        if (np.linalg.norm(differences, axis=2) > SAME_COLOUR / 2).any():
            yield "colour"
        if (np.linalg.norm(differences.mean(axis=1), axis=1) < SAME_COLOUR).any():  # only detail is left
            yield "texture"

    def _indexed_lookalikes(self) -> Iterator[np.ndarray | None]:
        """Each image's look-alikes, or None where it has a crowd of them."""
        neighbours = nearest_neighbours(self.outlines, self.outlines, CROWD)
        classes = indices_by_code(self.labels)
        namesakes = indices_by_code(self.names)
        for index, near in enumerate(neighbours):
            near = near[near >= 0]
            same_outline = near[self.outlines[near] @ self.outlines[index] > SAME_OUTLINE]
            groups = [same_outline, classes[self.labels[index]], namesakes[self.names[index]]]
            yield None if max(map(len, groups)) >= CROWD else np.concatenate(groups)


def polar_map(cutout: np.ndarray) -> np.ndarray:
    """A cut-out on grey, sampled as `[ANGLES, RINGS, 3]` in fp16. Turning the object rolls the first axis."""
    scale = POLAR_SIDE / max(cutout.shape[:2])
    size = [max(1, round(scale * length)) for length in cutout.shape[1::-1]]
    small = cv2.resize(cutout, size, interpolation=cv2.INTER_AREA)
    margins = [(room // 2, room - room // 2) for room in POLAR_SIDE - np.array(small.shape[:2])]
    square = np.pad(small, [*margins, (0, 0)])
    picture = cv2.GaussianBlur(square[..., :3] + 0.5 * (1 - square[..., 3:]), (0, 0), 1.5)
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)[:, None]
    radii = np.linspace(0.1, 0.9, RINGS) * POLAR_SIDE / 2
    xs, ys = (((POLAR_SIDE - 1) / 2 + radii * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin))
    return cv2.remap(picture, xs, ys, cv2.INTER_LINEAR).astype(np.float16)


def turned_lookalikes(maps: Sequence[np.ndarray], instances: Sequence[str]) -> set[str]:
    """The instances with an image that, turned, matches another instance's far better than it does upright.

    Candidates are neighbours in the magnitudes of each ring's Fourier series, which no turn changes.
    Each is then tried at every angle.

    Args:
        maps: The `polar_map` of each image.
        instances: The instance of each image.
    """
    if len(maps) < 2:
        return set()
    spectra = np.array([np.abs(np.fft.rfft(one.astype(np.float32), axis=0)[:6]).ravel() for one in maps])
    found: set[str] = set()
    for index, near in enumerate(nearest_neighbours(spectra, spectra, CANDIDATES + 1)):
        for other in near[near >= 0]:
            if instances[other] != instances[index] and _match_when_turned(maps[index], maps[other]):
                found.update((instances[index], instances[other]))
    return found


def _match_when_turned(first: np.ndarray, second: np.ndarray) -> bool:
    pair = np.array([first, second], np.float32)
    rings = pair.mean(axis=1, keepdims=True)
    patterns = pair - rings
    contrasts = patterns.std(axis=(1, 2, 3))
    if contrasts.min() < MIN_CONTRAST or np.sqrt(np.mean((rings[0] - rings[1]) ** 2)) > SAME_RINGS:
        return False
    spectra = np.fft.rfft(patterns, axis=1)
    correlations = np.fft.irfft((spectra[0] * spectra[1].conj()).sum(axis=(1, 2))) / (first.size * contrasts.prod())
    turned = correlations[MIN_TURN : ANGLES - MIN_TURN + 1].max()
    upright = correlations[np.arange(1 - MIN_TURN, MIN_TURN)].max()
    return bool(turned > SAME_PATTERN and turned > upright + MIN_GAIN)


def _codes(names: Sequence[str | None]) -> np.ndarray:
    """Equal numbers for equal names. A missing name equals nothing else."""
    return codes([name or index for index, name in enumerate(names)])
