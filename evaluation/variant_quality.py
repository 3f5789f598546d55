"""The figures of docs/gate.md: how good automatic masks are, and how well the gate tells objects apart.

    python evaluation/variant_quality.py masks|gate MANIFEST OUT [--photos DATA] [--strangers DATA] [--every N]

masks: the overlap with the manifest's own masks, as they are and with the objects pasted on `--photos`, and a sheet.
gate:  the share kept of composites that show their source, and the share rejected of those that show another
       instance of its class: one from the manifest, or one from `--strangers`, which the gate has never seen.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image, ImageOps

from mmcontent.config.sections.variants import Masks
from mmcontent.config.settings import build_recipe
from mmcontent.records.grid import Cell, draw_grid
from mmcontent.records.images import load_image, load_with_mask
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.edits import load_vocabulary
from mmcontent.variants.engines.compose.canvas import resized
from mmcontent.variants.engines.compose.effects import compose, paintable
from mmcontent.variants.gate.identity import Gate
from mmcontent.variants.masks.cutouts import Source, load_source
from mmcontent.variants.masks.segmentation import Segmenter
from mmcontent.variants.planning import VariantMaker
from mmcontent.variants.specs import VariantSpec

SIDE = 384


def masks(records: Sequence[Record], photos: Sequence[Record], out: Path) -> dict[str, object]:
    sets = {"own backdrop": records}
    if photos:
        sets["pasted"] = [_pasted(one, photos, index, out) for index, one in enumerate(records)]
    sets |= {f"{name}, no words": [replace(one, caption=None, label=None) for one in sets[name]] for name in sets}
    return {name: _overlaps(some, out / name) for name, some in sets.items()}


def _overlaps(records: Sequence[Record], out: Path) -> dict[str, float]:
    """A mask that is withheld for low confidence counts as no overlap."""
    segmenter, overlaps, cells = Segmenter(Masks()), [], []
    out.mkdir(exist_ok=True)
    for index, record in enumerate(records):
        found = segmenter.masked(replace(record, mask=None))
        image, mask = load_with_mask(record.image, found.mask, SIDE) if found.mask else (load_image(record.image), None)
        if record.mask:
            truth = np.asarray(load_with_mask(record.image, record.mask, SIDE)[1]) > 127
            ours = np.asarray(mask) > 127 if mask else np.zeros_like(truth)
            overlaps.append((ours & truth).sum() / (ours | truth).sum())
        faded = Image.blend(image, Image.new("RGB", image.size, "magenta"), 0.7)
        (Image.composite(image, faded, mask) if mask else image).save(out / f"{index}.jpg")
        cells.append(Cell(out / f"{index}.jpg", record.label or "", None if mask else "red"))
    shown = cells[:: max(1, len(cells) // 60)]
    draw_grid(out / "sheet.png", [shown[at : at + 10] for at in range(0, len(shown), 10)], {0: out.name}, lines=1)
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
    recipe = build_recipe({"data": "-", "output": "-", "variants.per_image": 1})
    records = VariantMaker(
        DatasetScan.of(records), recipe
    ).sources.records  # with automatic masks where there were none
    single = list({record.instance: record for record in records}.values())
    known = {"classes": records, "no classes": [replace(one, label=None) for one in records], "one photo": single}
    labels, figures = {record.image: record.label for record in records}, {}
    properties = load_vocabulary().properties
    for name, members in known.items():
        maker = VariantMaker(DatasetScan.of(members), recipe)
        judge = Gate(maker.sources, list(maker.counts), recipe)
        for change in ("scene", "medium"):
            media = [choice for choice in properties["medium"] if bool(choice.removes) == (change == "medium")]
            trials: dict[str, list[tuple[VariantSpec, Source]]] = {
                "true kept": [],
                "swap rejected": [],
                "stranger rejected": [],
            }
            for index, record in enumerate(members):
                choices = paintable(properties | {"medium": media}, maker.sources.looks[index].is_cut_out, False)
                order = VariantSpec.drawn(record, index, 0, index, "compose", choices)
                trials["true kept"].append((order, load_source(record, 512)))
                for kind, pool in (("swap rejected", records), ("stranger rejected", strangers)):
                    if other := _impostor(record, labels[record.image], pool, index):
                        trials[kind].append((order, load_source(other, 512)))
            judge.prepare(order for order, _ in trials["true kept"])
            figures[f"{name}, {change}"] = {kind: _share(judge, some, kind) for kind, some in trials.items() if some}
    return figures


def _impostor(record: Record, label: str | None, pool: Sequence[Record], seed: int) -> Record | None:
    """Another instance of the class. Where file names give the viewpoint, as in ETH-80, from the same one."""
    kin = [other for other in pool if other.label == label and other.instance != record.instance]
    kin = [other for other in kin if other.image.name == record.image.name] or kin
    return kin[np.random.default_rng(seed).integers(len(kin))] if kin else None


def _share(judge: Gate, trials: Sequence[tuple[VariantSpec, Source]], kind: str) -> str:
    made = [(order, compose(shown, order.edit, [], order.seed, 256)) for order, shown in trials]
    kept = fmean(verdict.reason is None for verdict in judge.judge(made))
    return f"{100 * (kept if kind == 'true kept' else 1 - kept):.1f}% of {len(made)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["masks", "gate"])
    parser.add_argument("manifest")
    parser.add_argument("out", type=Path)
    parser.add_argument("--photos")
    parser.add_argument("--strangers")
    parser.add_argument("--every", type=int, default=1, help="use only every Nth record")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    records = read_records(given.manifest)[:: given.every]
    photos, strangers = (read_records(name) if name else [] for name in (given.photos, given.strangers))
    figures = masks(records, photos, given.out) if given.benchmark == "masks" else gate(records, strangers)
    (given.out / f"{given.benchmark}.json").write_text(json.dumps(figures, indent=2))
    for name, row in figures.items():
        print(f"{name:24} {row}")


if __name__ == "__main__":
    main()
