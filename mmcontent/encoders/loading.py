"""From the name that a user gives for a model to an encoder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mmcontent.config.run import Run
from mmcontent.config.schema import Recipe
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.styles import add_heads
from mmcontent.encoders.tuning.clap import add_clap
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, optional

PICKLE_VARIABLE = "MMCONTENT_ALLOW_PICKLE"


def load_encoder(model: str | Path) -> Encoder:
    """A hub id, a model folder, a finished run with its interpolation applied, `open_clip:` or `tiny:`. On the CPU."""
    with _no_pickles(model):
        return _load(model)


@contextmanager
def _no_pickles(model: str | Path) -> Iterator[None]:
    """The libraries fall back to pickles by several routes, and all of them end in these two functions."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise UserError(
            f"{model} has only pickled weights, which can run code as they load. "
            f"If you trust them, set {PICKLE_VARIABLE}=1; `mmcontent export` then makes a safe copy."
        )

    loaders = torch.load, torch.jit.load
    if os.environ.get(PICKLE_VARIABLE) != "1":
        torch.load = torch.jit.load = refuse
    try:
        yield
    finally:
        torch.load, torch.jit.load = loaders


def _load(model: str | Path) -> Encoder:
    name, path = str(model), Path(model).expanduser()
    if (path / "open_clip_config.json").is_file() and not (path / "config.json").is_file():
        name = f"open_clip:local-dir:{path}"
    if name.startswith("open_clip:"):
        return optional("mmcontent.encoders.openclip", "openclip").load_open_clip(name.removeprefix("open_clip:"))
    if Run(path).exists():
        return _load_run(Run(path))
    if path.is_dir() and not (path / "config.json").is_file():
        raise UserError(f"{path} has neither config.json nor run.json. Give a model folder or a run folder.")
    if not path.is_dir() and (path.exists() or name.count("/") > 1 or name.startswith((".", "/", "~"))):
        raise UserError(f"{name} is not a folder or a hub id. Give a model folder, a run folder or OWNER/NAME.")
    if not path.exists() and not set(name) & set("/:"):
        raise UserError(f"There is no folder {name}. Give a model folder, a run folder or a hub id, OWNER/NAME.")
    if not path.exists() and len(path.parts) == 2 and Path(path.parts[0]).is_dir() and _holds_runs(path.parent):
        raise UserError(f"There is no run {name}. Check the name against the folders in {path.parent}.")

    from mmcontent.encoders.hf import load_transformers
    from mmcontent.encoders.tiny import tiny_folder

    if name.startswith("tiny:"):
        path = tiny_folder(name.removeprefix("tiny:"))
    return load_transformers(str(path) if path.is_dir() else name)


def load_base(recipe: Recipe, run: Run) -> tuple[Encoder, str]:
    """The recipe's model, cut for its `tune` mode, and a fingerprint of the weights as they came."""
    if Path(recipe.model).resolve() == run.folder.resolve():
        raise UserError(f"model and output are both {run.folder}. Choose a new output.")
    encoder = load_encoder(recipe.model)
    merge_any_adapters(encoder)
    encoder.set_style_heads(None)
    fingerprint = encoder.fingerprint()
    run.require_same("model", fingerprint, recipe.model)
    if recipe.tune == "lora":
        optional("mmcontent.encoders.tuning.lora", "lora").add_adapters(encoder, recipe.lora, recipe.seed)
    elif recipe.tune == "clap":
        add_clap(encoder, recipe.seed)
    else:
        encoder.tune(recipe.tune)
    if recipe.style.properties:
        add_heads(encoder, recipe.style, recipe.seed)
    return encoder, fingerprint


def merge_any_adapters(encoder: Encoder) -> None:
    if encoder.has_adapters():
        optional("mmcontent.encoders.tuning.lora", "lora").merge_adapters(encoder)


def trained_weights(run: Run) -> dict[str, Tensor]:
    if not run.weights_file.is_file():
        raise UserError(f"{run.folder} has not finished training. Resume it: mmcontent train output={run.folder}")
    try:
        return load_file(run.weights_file)
    except SafetensorError:
        raise UserError(
            f"{run.weights_file} is damaged. Delete it and rebuild it: mmcontent train output={run.folder}"
        ) from None


def best_device() -> torch.device:
    accelerator = None if distributed.on_cpu() else torch.accelerator.current_accelerator()
    if accelerator is None:
        return torch.device("cpu")
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", "0")))


def _load_run(run: Run) -> Encoder:
    weights, recipe = trained_weights(run), run.recipe()
    encoder, _ = load_base(recipe, run)
    encoder.interpolate(weights, run.alpha())
    return encoder


def _holds_runs(folder: Path) -> bool:
    return any(folder.glob("*/run.json"))
