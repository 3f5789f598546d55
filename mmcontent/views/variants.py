"""Variants of a data set: which edits to make of which image, and the folder that holds the results."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from mmcontent import ranks
from mmcontent.errors import UserError
from mmcontent.files import atomic, digest, file_digest, number
from mmcontent.progress import say, spread
from mmcontent.recipe.schema import MAX_UNREADABLE, Variants
from mmcontent.records.manifest import read_manifest, write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.survey import Survey
from mmcontent.views import compose
from mmcontent.views.compose.backgrounds import background_photos
from mmcontent.views.edits import Choice, Vocabulary, draw_edit, load_vocabulary
from mmcontent.views.lookalikes import Look, LookAlikes
from mmcontent.views.masks import load_source
from mmcontent.views.prompts import Prompt
from mmcontent.views.sheet import write_contact_sheet

CLUTTER_POOL = 48  # cut-outs that may appear behind the objects
MOST_HELD_OUT = 160


def vocabulary_of(settings: Variants) -> Vocabulary:
    vocabulary = load_vocabulary(settings.vocabulary)
    compose.check_vocabulary(vocabulary, settings.vocabulary)
    return vocabulary


def make_variants(data: str, out: Path, settings: Variants, folders: str | None = None) -> list[Record]:
    """What `mmcontent variants` does."""
    vocabulary_of(settings)
    manifest = out / "manifest.csv"
    if manifest.exists() and not all(record.source for record in read_manifest(manifest)):
        raise UserError(f"{manifest} is not a manifest of variants, and would be lost. Choose another --out.")
    if Path(data).is_dir() and out.resolve().is_relative_to(Path(data).resolve()):
        raise UserError(f"{out} lies inside {data}, where variants would pass for sources. Choose another --out.")
    survey = Survey.of(read_records(data, folders))
    survey.require_usable(MAX_UNREADABLE)
    if variants := VariantMaker(survey, settings).for_training(out):
        return variants
    raise UserError(f"{data} needs no variants: it has enough views, or no source image. Set --per-image.")


class VariantMaker:
    """Makes variants of the source images in a survey.

    A file's name covers everything that shapes its pixels. So a file that exists is finished work, and a
    changed source or setting never meets a stale one.
    """

    def __init__(self, survey: Survey, settings: Variants) -> None:
        self.survey, self.settings = survey, settings
        self.vocabulary = vocabulary_of(settings)
        rows: dict[tuple[Path, str], list[Record]] = defaultdict(list)
        for record in survey.records:
            if record.source is None:
                rows[record.image, record.instance].append(record)
        self.rows = list(rows.values())  # of each source image, one for each of its captions
        self.sources = [next((row for row in rows if row.mask), rows[0]) for rows in self.rows]
        self.looks = spread("Finding the objects", lambda row: Look.of(load_source(row, 256)), self.sources)
        self.lookalikes = LookAlikes(self.sources, self.looks)
        self.protected = self.lookalikes.protected()
        cut_out = [index for index, look in enumerate(self.looks) if look.is_cut_out]
        # Picking by digest keeps the pool, and so the cached variants, stable as a data set grows.
        self._pool = np.array(sorted(cut_out, key=self._digest)[:CLUTTER_POOL], dtype=int)
        self._clutter = lru_cache(None)(lambda index: load_source(self.sources[index], 256).cutout())
        self._photos = lru_cache(None)(lambda folder: [file_digest(path) for path in background_photos(folder)])

    def allowed(self, instance: str) -> dict[str, list[Choice]]:
        """The choices that leave this instance recognisable."""
        return self.vocabulary.allowed(self.protected.get(instance, ("colour", "texture")))

    def for_training(self, folder: Path) -> list[Record]:
        """`per_image` variants of each image, or by default as many as its instance lacks."""
        views = Counter(instance for _, instance in {(row.image, row.instance) for row in self.survey.records})
        sources = Counter(source.instance for source in self.sources)
        counts = {}
        for index, source in enumerate(self.sources):
            lacking = max(0, self.settings.enough_views - views[source.instance])
            top_up = math.ceil(lacking / sources[source.instance])
            counts[index] = top_up if self.settings.per_image is None else self.settings.per_image
        return self._make(counts, "training", folder)

    def held_out(self, folder: Path) -> list[Record]:
        """Variants from another series of edits, to score a run that has no validation data."""
        chosen = sorted(range(len(self.sources)), key=self._digest)[:MOST_HELD_OUT]
        each = min(4, max(1, MOST_HELD_OUT // max(1, len(chosen))))
        return self._make(dict.fromkeys(sorted(chosen), each), "held-out", folder)

    def _make(self, counts: Mapping[int, int], purpose: str, folder: Path) -> list[Record]:
        wanted = [index for index, count in counts.items() if count]
        if not wanted:
            return []
        folder = folder.resolve()
        made = spread(f"Making {purpose} variants", lambda i: self._vary(i, counts[i], purpose, folder), wanted)
        variants = [variant for batch in made for variant in batch]

        def write() -> None:
            write_manifest(folder / "manifest.csv", variants)
            write_contact_sheet(folder / "contact_sheet.png", made)

        ranks.on_main(write)
        whole = sum(not self.looks[index].is_cut_out for index in wanted)
        note = f" {whole} could not be cut out and got whole-image edits." if whole else ""
        say(f"{len(variants)} {purpose} variants of {len(wanted)} images: see {folder / 'contact_sheet.png'}.{note}")
        return variants

    def _vary(self, index: int, count: int, purpose: str, folder: Path) -> list[Record]:
        record, size = self.sources[index], self.settings.size
        unlike = self._pool[~self.lookalikes.resembling(index, self._pool)].tolist()
        allowed = compose.paintable(self.allowed(record.instance), self.looks[index].is_cut_out, bool(unlike))
        series = number(self.settings.seed, purpose, self._digest(index))
        source = lru_cache(1)(lambda: load_source(record, 2 * size))
        variants = []
        for position in range(count):
            edit, seed = draw_edit(allowed, series, position), number(series, position) % 2**31
            clutter = []
            if "clutter" in edit.choices and edit.choices["clutter"].effect:
                clutter = sorted(unlike, key=lambda other: number(seed, self._digest(other)))[:4]
            name = digest(compose.VERSION, series, seed, size, self._describe(edit.choices, clutter))
            path = folder / "images" / f"{name[:20]}.jpg"
            if not path.exists():
                image = compose.compose(source(), edit, [self._clutter(other) for other in clutter], seed, size)
                with atomic(path) as draft:
                    image.save(draft, quality=92, subsampling=0)
            row = self.rows[index][position % len(self.rows[index])]
            prompt = Prompt.of(row)
            # The source's words for a property stay true until an effect paints over it.
            painted = [name for name, c in edit.choices.items() if c.effect or c.images or name == "background"]
            style = {name: words for name, words in edit.style.items() if name in painted or name not in row.style}
            restyled = (prompt or Prompt("", row.style)).restyled(style, replacing=painted)
            caption = str(restyled) if prompt else None
            made = {"source": row.image, "engine": self.settings.engine, "seed": str(seed), "mask": None}
            variants.append(replace(row, image=path, caption=caption, style=restyled.style, **made))  # type: ignore[arg-type]
        return variants

    def _describe(self, choices: Mapping[str, Choice], clutter: Sequence[int]) -> list[object]:
        painted = {
            name: (choice.effect, choice.colours, choice.images and self._photos(choice.images))
            for name, choice in choices.items()
        }
        return [painted, [self._digest(other) for other in clutter]]

    def _digest(self, index: int) -> str:
        source = self.sources[index]
        return "".join(self.survey.seen[path].digest for path in (source.image, source.mask) if path)
