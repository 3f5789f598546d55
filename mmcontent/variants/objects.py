"""Data named as `words:mug,teapot`, whose objects are generated before anything is read."""

from collections.abc import Sequence
from pathlib import Path

from mmcontent.records.spec import DataSpec
from mmcontent.utils.errors import optional
from mmcontent.variants.outputs import variants_folder
from mmcontent.variants.settings import VariantSettings


def generate_objects(
    data: Sequence[str], settings: VariantSettings, folder: Path, overwrite: bool = False, command: str = "train"
) -> list[str]:
    """The names in `data`, with each `words:` replaced by the manifest of its objects, made below `folder`."""
    names = list(data)
    for index, name in enumerate(data):
        if DataSpec.of(name).words is None:
            continue
        words = optional("mmcontent.variants.engines.diffusion.words", "diffusion")
        classes = words.class_names(name)
        objects = folder / (f"objects-{index}" if index else "objects")
        with variants_folder(objects, command, overwrite=overwrite):
            names[index] = str(words.paint_objects(classes, settings, objects))
    return names
