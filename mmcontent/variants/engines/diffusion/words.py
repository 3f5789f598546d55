"""Objects from words, for a user with no photos: each generated picture becomes a real instance."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mmcontent.records.manifest import write_manifest
from mmcontent.records.record import Record
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.logging import info
from mmcontent.utils.progress import distributed_map
from mmcontent.utils.text import read_text
from mmcontent.variants.captions.words import with_article
from mmcontent.variants.engines.diffusion.generator import Generator, Request
from mmcontent.variants.engines.diffusion.modes import INSTRUCTIONS, blank_canvas
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.store import GeneratedImage, GenerationFailure, Store

PROMPT = "a product photo of {}, whole and centred, isolated on a plain white background"


def class_names(data: str) -> list[str]:
    """From `words:mug,teapot`, or from `words:FILE` with a name on each line."""
    given = data.removeprefix("words:")
    path = Path(given).expanduser()
    if path.suffix == ".txt" and not path.is_file():
        raise UserError(f"{given} does not exist. Give a file with a class on each line, or words:mug,teapot.")
    names = read_text(path).splitlines() if path.suffix == ".txt" else given.split(",")
    if not (names := list(dict.fromkeys(filter(None, (" ".join(name.split()) for name in names))))):
        raise UserError(f"{data} names no class. Write them as in words:mug,teapot.")
    return names


def paint_objects(classes: Sequence[str], settings: VariantSettings, folder: Path) -> Path:
    """Generate `diffusion.per_class` objects of each class into `folder`, and return their manifest."""
    wanted = [(name, index) for name in classes for index in range(settings.diffusion.per_class)]
    generator = Generator(settings.diffusion, settings.precision)
    store = Store(folder)
    template = INSTRUCTIONS["caption"].format(PROMPT) if generator.is_editor else PROMPT
    records = {}
    reasons = []
    for attempt in range(1 + settings.gate.retries):
        files = {}
        requests = {}
        for name, index in wanted:
            if (name, index) not in records:
                prompt = template.format(with_article(name))
                seed = stable_hash(settings.variants.seed, name, index, attempt)
                files[name, index] = f"{digest(generator.cache_key, prompt, seed)[:20]}.png"
                requests[files[name, index]] = prompt, seed
        _paint_missing(requests, generator, store)
        for (name, index), file in files.items():
            if isinstance(outcome := store.load(file), GenerationFailure):
                reasons.append(outcome.reason)
            else:
                records[name, index] = Record(store.image_file(file), f"{name} {index + 1}", with_article(name), name)
    generator.release()
    if len(records) < len(wanted) / 2:
        raise UserError(f"Most generated objects were {reasons[0]}. Try other words or another diffusion.precision.")
    manifest = folder / "manifest.csv"
    distributed.on_main(lambda: write_manifest(manifest, [records[one] for one in wanted if one in records]))
    info(f"{len(records)} of {len(wanted)} objects generated: see {manifest}.")
    return manifest


def _paint_missing(requests: Mapping[str, tuple[str, int]], generator: Generator, store: Store) -> None:
    """`requests` has the prompt and the seed for each file."""

    def paint(files: Sequence[str]) -> None:
        batch = [Request(*requests[file], *blank_canvas(generator.size)) for file in files]
        for file, pixels in zip(files, generator.generate(batch, 1.0), strict=True):
            store.save(file, pixels if isinstance(pixels, GenerationFailure) else GeneratedImage(pixels, np.eye(3)))

    missing = distributed.on_main(lambda: [file for file in requests if store.load(file) is None])
    size = generator.batch_size
    batches = [missing[start : start + size] for start in range(0, len(missing), size)]
    distributed_map("Generating objects", paint, batches, one_by_one=True)
