"""The compose engine: variants made by cutting and pasting, with no generator weights."""

from collections.abc import Iterator, Sequence
from functools import cache

from mmcontent.utils.hashing import digest, file_digest
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.compose.backgrounds import background_photos
from mmcontent.variants.engines.compose.effects import NEED_OTHERS, compose, paintable
from mmcontent.variants.sources import Sources
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import GeneratedImage

VERSION = 1  # part of each variant's file name: raise it when a seed would give other pixels


class Composer:
    def __init__(self, sources: Sources, size: int) -> None:
        self.sources, self.size = sources, size
        self._photos = cache(lambda folder: [file_digest(path) for path in background_photos(folder)])

    def order(self, source: int, position: int, series: int, mode: str) -> VariantSpec:
        rows, is_cut_out = self.sources.rows[source], self.sources.looks[source].is_cut_out
        choices = paintable(self.sources.allowed(rows[0].instance), is_cut_out, bool(self.sources.unlike(source)))
        return VariantSpec.drawn(rows[position % len(rows)], source, position, series, mode, choices)

    def file_name(self, order: VariantSpec) -> str:
        painted = {
            name: (choice.effect, choice.colours, choice.images and self._photos(choice.images))
            for name, choice in order.edit.choices.items()
        }
        clutter = [self.sources.digests[other] for other in self._clutter(order)]
        return f"{digest(VERSION, order.series, order.seed, self.size, painted, clutter)[:20]}.jpg"

    def paint(self, orders: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, GeneratedImage]]:
        return zip(orders, threaded(self.paint_one, orders), strict=True)

    def paint_one(self, order: VariantSpec) -> GeneratedImage:
        clutter = [self.sources.cutout(other) for other in self._clutter(order)]
        return compose(self.sources.load(order.source, 2 * self.size), order.edit, clutter, order.seed, self.size)

    def _clutter(self, order: VariantSpec) -> list[int]:
        is_needed = any(choice.effect in NEED_OTHERS for choice in order.edit.choices.values())
        return self.sources.clutter(order.source, order.seed) if is_needed else []
