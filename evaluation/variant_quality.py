"""How good automatic masks are, and how well the gate tells objects apart.

    python evaluation/variant_quality.py masks|gate DATA OUT [--photos DATA] [--strangers DATA] [--every N]

masks: a sheet of every cut-out, to count on. Where the data has masks of its own, also the overlap with those, as they
       are and with the objects pasted on `--photos`, with and without words.
gate:  the share kept of composites that show their source, and the share rejected of those that show another
       instance of its class: one from the data, or one from `--strangers`, which the gate has never seen.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image, ImageOps

from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import draw_edit
from mmcontent.variants.engines.base import VariantSpec
from mmcontent.variants.engines.compose.canvas import resized
from mmcontent.variants.engines.compose.engine import compose, paintable
from mmcontent.variants.gate import IdentityGate
from mmcontent.variants.grid import Thumbnail, draw_grid
from mmcontent.variants.masks.automatic import predict_masks
from mmcontent.variants.masks.cutouts import Source, load_source
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.wording import word_records

SIDE = 384
SHEET_COLUMNS = 9
SETTINGS = VariantSettings().with_variants(vocabulary="store")


def masks(records: Sequence[Record], photos: Sequence[Record], out: Path) -> dict[str, object]:
    sets = {"as given": records}
    if photos:
        sets["pasted"] = [_pasted(one, photos, index, out) for index, one in enumerate(records)]
    if all(record.mask for record in records):
        sets |= {f"{name}, no words": [replace(one, caption=None, label=None) for one in sets[name]] for name in sets}
    return {name: _overlaps(some, out / f"{name}.png") for name, some in sets.items()}


def _overlaps(records: Sequence[Record], sheet: Path) -> dict[str, float]:
    """A mask that is withheld for low confidence counts as no overlap."""
    bare = word_records([replace(record, mask=None) for record in records], SETTINGS)
    found = predict_masks(bare, [False] * len(bare), range(len(bare)), SETTINGS)
    overlaps = []
    cells = []
    for index, record in enumerate(records):
        source = load_source(replace(record, mask=found.get(index)), SIDE)
        mask = source.mask if found.get(index) else None
        if record.mask:
            truth = np.asarray(load_source(record, SIDE).mask) > 0.5
            ours = np.zeros_like(truth) if mask is None else mask > 0.5
            overlaps.append((ours & truth).sum() / (ours | truth).sum())
        image = source.image
        if mask is not None:
            faded = Image.blend(image, Image.new("RGB", image.size, "magenta"), 0.7)
            image = Image.composite(image, faded, Image.fromarray(mask > 0.5))
        cells.append(Thumbnail(image, f"{index} {record.instance}", "red" if mask is None else None))
    rows = [cells[start : start + SHEET_COLUMNS] for start in range(0, len(cells), SHEET_COLUMNS)]
    draw_grid(sheet, rows, {0: sheet.stem}, lines=1)
    accepted = {"n": len(records), "accepted": fmean(cell.frame is None for cell in cells)}
    return accepted | ({"iou": fmean(overlaps)} if overlaps else {})


def _pasted(record: Record, photos: Sequence[Record], index: int, out: Path) -> Record:
    """At 35 to 65% of the frame, anywhere on a photo of something else."""
    rng = np.random.default_rng(index)
    others = [photo for photo in photos if photo.label != record.label]
    scene = ImageOps.fit(load_image(others[rng.integers(len(others))].image), (SIDE, SIDE))
    sprite = resized(load_source(record, SIDE).cutout(), SIDE * rng.uniform(0.35, 0.65))
    top, left = (rng.integers(SIDE - length) for length in sprite.shape[:2])
    layer = np.zeros((SIDE, SIDE, 4))
    layer[top : top + sprite.shape[0], left : left + sprite.shape[1]] = sprite
    pixels = 255 * layer[..., :3] + (1 - layer[..., 3:]) * np.asarray(scene)
    pasted = replace(record, image=out / f"pasted-{index}.png", mask=out / f"pasted-{index}-mask.png")
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(pasted.image)
    Image.fromarray((255 * layer[..., 3]).astype(np.uint8)).save(pasted.mask)
    return pasted


def gate(records: Sequence[Record], strangers: Sequence[Record]) -> dict[str, object]:
    """The gate is built three times: on all records, on them without classes, and on one photo of each instance."""
    records = _sources(records).records  # with automatic masks where there were none
    single = list({record.instance: record for record in records}.values())
    known = {"classes": records, "no classes": [replace(one, label=None) for one in records], "one photo": single}
    labels = {record.image: record.label for record in records}
    properties = SETTINGS.vocabulary.properties
    metrics: dict[str, object] = {}
    for name, members in known.items():
        sources = _sources(members)
        judge = IdentityGate(sources, range(len(members)), SETTINGS)
        for change in ("scene", "medium"):
            media = [choice for choice in properties["medium"] if choice.changes_medium == (change == "medium")]
            trials: dict[str, list[tuple[VariantSpec, Source]]] = defaultdict(list)
            for index, record in enumerate(members):
                choices = paintable(properties | {"medium": media}, sources.looks[index].is_cut_out)
                spec = VariantSpec(index, 0, index, None, draw_edit(choices, index, 0), index, Prompt(""))
                trials["true kept"].append((spec, load_source(record, 512)))
                for kind, pool in (("swap rejected", records), ("stranger rejected", strangers)):
                    if other := _impostor(record, labels[record.image], pool, index):
                        trials[kind].append((spec, load_source(other, 512)))
            judge.prepare(spec for spec, _ in trials["true kept"])
            metrics[f"{name}, {change}"] = {kind: _share(judge, some, kind) for kind, some in trials.items()}
    return metrics


def _sources(records: Sequence[Record]) -> Sources:
    return Sources(DatasetScan.of(word_records(records, SETTINGS)), SETTINGS, range(len(records)))


def _impostor(record: Record, label: str | None, pool: Sequence[Record], seed: int) -> Record | None:
    """Another instance of the class. Where file names give the viewpoint, as in ETH-80, from the same one."""
    same_class = [other for other in pool if other.label == label and other.instance != record.instance]
    others = [other for other in same_class if other.image.name == record.image.name] or same_class
    return others[np.random.default_rng(seed).integers(len(others))] if others else None


def _share(judge: IdentityGate, trials: Sequence[tuple[VariantSpec, Source]], kind: str) -> str:
    made = [(spec, compose(shown, spec.edit, [], spec.seed, 256)) for spec, shown in trials]
    kept = fmean(verdict.reason is None for verdict in judge.judge(made))
    return f"{100 * (kept if kind == 'true kept' else 1 - kept):.1f}% of {len(made)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["masks", "gate"])
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--photos")
    parser.add_argument("--strangers")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth record")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    records = read_records(given.data)[:: given.every]
    photos, strangers = (read_records(name) if name else [] for name in (given.photos, given.strangers))
    metrics = masks(records, photos, given.out) if given.benchmark == "masks" else gate(records, strangers)
    (given.out / f"{given.benchmark}.json").write_text(json.dumps(metrics, indent=2))
    for name, row in metrics.items():
        print(f"{name:24} {row}")


if __name__ == "__main__":
    main()
