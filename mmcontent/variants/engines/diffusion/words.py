"""Objects from words, for a user with no photos: each generated picture becomes a real instance."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mmcontent.config.schema import Recipe
from mmcontent.records.manifest import write_manifest
from mmcontent.records.record import Record
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.utils.text import decode_text
from mmcontent.variants.engines.diffusion.generator import Generator, Request
from mmcontent.variants.store import GeneratedImage, GenerationFailure, Store

PROMPT = "a product photo of {}, whole and centred, isolated on a plain white background"


def class_names(data: str) -> list[str]:
    """From `words:mug,teapot`, or from `words:FILE` with a name on each line."""
    given = data.removeprefix("words:")
    path = Path(given).expanduser()
    if path.suffix == ".txt" and not path.is_file():
        raise UserError(f"{given} does not exist. Give a file with a class on each line, or words:mug,teapot.")
    names = decode_text(path.read_bytes()).splitlines() if path.suffix == ".txt" else given.split(",")
    if not (names := list(dict.fromkeys(filter(None, (" ".join(name.split()) for name in names))))):
        raise UserError(f"{data} names no class. Write them as in words:mug,teapot.")
    return names


def imagine(data: str, recipe: Recipe, folder: Path) -> Path:
    """Generate `diffusion.per_class` objects of each class into `folder`, and return their manifest."""
    wanted = [(name, index) for name in class_names(data) for index in range(recipe.diffusion.per_class)]
    generator, store = Generator(recipe.diffusion), Store(folder.resolve())
    blank = Image.new("RGB", (generator.size,) * 2, "grey"), Image.new("L", (generator.size,) * 2, 255)
    records, reasons = {}, []

    def paint(batch: Sequence[tuple[str, Request]]) -> None:
        for (file, _), pixels in zip(batch, generator.generate([one for _, one in batch], 1.0), strict=True):
            store.save(file, pixels if isinstance(pixels, GenerationFailure) else GeneratedImage(pixels, np.eye(3)))

    for attempt in range(1 + recipe.gate.retries):
        asked = {}
        for name, index in (one for one in wanted if one not in records):
            request = Request(
                PROMPT.format(_one(name)), stable_hash(recipe.variants.seed, name, index, attempt), *blank
            )
            asked[name, index] = f"{digest(generator.cache_key, request.prompt, request.seed)[:20]}.png", request
        missing = distributed.on_main(lambda: [one for one in asked.values() if not store.load(one[0])])  # noqa: B023
        size = recipe.diffusion.batch_size
        distributed_map(
            "Generating objects", paint, [missing[at : at + size] for at in range(0, len(missing), size)], True
        )
        for (name, index), (file, _) in asked.items():
            if isinstance(outcome := store.load(file), GenerationFailure):
                reasons.append(outcome.reason)
            else:
                records[name, index] = Record(store.image_file(file), f"{name} {index + 1}", _one(name), name)
    if len(records) < len(wanted) / 2:
        raise UserError(f"Most objects from {data} were {reasons[0]}. Try other words or another diffusion.precision.")
    distributed.on_main(
        lambda: write_manifest(folder / "manifest.csv", [records[one] for one in wanted if one in records])
    )
    info(f"{len(records)} of {len(wanted)} objects generated: see {folder / 'manifest.csv'}.")
    return folder / "manifest.csv"


def _one(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name.replace('_', ' ')}"
