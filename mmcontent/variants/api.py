"""`make_variants`, which is what the `variants` command does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.config.schema import Recipe
from mmcontent.config.settings import build_recipe, merge, read_settings
from mmcontent.records.reading import read_training_data
from mmcontent.records.scan import DatasetScan
from mmcontent.records.shards import streamed
from mmcontent.records.spec import DataSpec
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.variants.engines.base import Engines, engine_names
from mmcontent.variants.generation import VariantSet, generate_objects, generate_variants
from mmcontent.variants.planning import check_settings, variant_counts
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.store import variants_folder
from mmcontent.variants.streams import StreamedVariants, vary_shards

COMMAND = "variants"


def make_variants(
    data: Any,
    out: str | Path,
    *,
    engine: Engines | None = None,
    per_image: int | None = None,
    seed: int | None = None,
    size: int | None = None,
    vocabulary: str | Path | None = None,
    backgrounds: str | Path | None = None,
    generator: str | Path | None = None,
    gate: bool | None = None,
    folders: str | None = None,
    recipe: str | Path | Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> VariantSet:
    """Make image variants with captions, a manifest and a contact sheet. Calling it again resumes.

    Args:
        data: Anything that `train` takes as `data`: a manifest, a folder, shards, a table in memory, or a list.
        out: The folder to write.
        engine: A name such as "compose", a subclass of `Engine`, or a list of them that take turns.
        per_image: Variants of each image. By default, as many as its instance lacks.
        seed: The same seed gives the same files.
        size: A variant's longer side, in pixels.
        vocabulary: The edits to draw from: a built-in name or a YAML file.
        backgrounds: A folder of photos of places, to paste objects on.
        generator: For the diffusion engine: a hub id or a folder.
        gate: Whether to reject variants whose object has changed.
        folders: What the levels of an image folder mean, such as "class/instance".
        recipe: Any other settings, as a recipe file or a mapping like `{"masks.auto": False}`. Keywords override it.
        overwrite: Whether to replace files in `out` that you made or changed.

    Returns:
        The variants as records. Its `data` names them for `train`.
    """
    keywords = {
        "output": out,
        "folders": folders,
        "variants.engine": engine,
        "variants.per_image": per_image,
        "variants.seed": seed,
        "variants.size": size,
        "variants.vocabulary": vocabulary,
        "variants.backgrounds": backgrounds,
        "diffusion.generator": generator,
        "gate.enabled": gate,
    }
    others = read_settings(Path(recipe)) if isinstance(recipe, str | Path) else recipe or {}
    named = merge(others, {key: value for key, value in keywords.items() if value is not None})
    if "variants.engine" in named:
        named["variants.engine"] = engine_names(named["variants.engine"])
    is_several = isinstance(data, list | tuple) and not any(isinstance(row, Mapping) for row in data)
    given = list(data) if is_several else [data]
    names = [str(one if isinstance(one, str | Path) else DataSpec.of(one)) for one in given]
    resolved = build_recipe(named | {"data": names})
    given = [name if isinstance(one, str | Path) else one for one, name in zip(given, resolved.data, strict=True)]
    with distributed.init_distributed():
        return _make_variants(given, resolved, Path(out).expanduser(), overwrite)


def _make_variants(data: Sequence[Any], recipe: Recipe, out: Path, overwrite: bool) -> VariantSet:
    """`data` may hold tables in memory; `recipe.data` holds a name for each."""
    settings = VariantSettings.of(recipe)
    check_settings(settings, recipe.data)
    specs = [DataSpec.of(one) for one in data]
    inputs = [spec.place for spec in specs if spec.table is None]
    for place in inputs:
        if Path(place).is_dir() and out.resolve().is_relative_to(Path(place).resolve()):
            raise UserError(
                f"{out} lies inside {place}, where variants would be read as sources. Choose another --out."
            )
    if sources := streamed(data, recipe.stream):
        shards = vary_shards(sources, settings, out, COMMAND, inputs=inputs, overwrite=overwrite)
        return VariantSet(out, [], [], StreamedVariants(sources, settings).allowed, settings, shards=shards)
    if any(spec.words is not None for spec in specs):
        with variants_folder(out, COMMAND, inputs=inputs, overwrite=overwrite):
            made = generate_objects(recipe.data, settings, out, overwrite, COMMAND)
        data = [one if spec.words is None else name for one, spec, name in zip(data, specs, made, strict=True)]
    scan = DatasetScan.of(read_training_data(data, recipe.folders))
    scan.require_usable(recipe.max_unreadable)
    if not variant_counts(scan.records, settings.variants):
        raise UserError(
            f"{', '.join(recipe.data)} needs no variants: it has enough views, or no source image. Set --per-image."
        )
    return generate_variants(scan, settings, out, overwrite=overwrite, command=COMMAND, inputs=inputs)
