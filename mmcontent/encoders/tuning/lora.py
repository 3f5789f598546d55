"""`tune=lora`: low-rank adapters from peft, inside the blocks of one tower or both."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.tuners_utils import BaseTunerLayer
from PIL import Image
from torch import nn

from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.tower import Features, Tower
from mmcontent.utils.errors import UserError

PACKED = "in_proj_weight"  # open_clip keeps query, key and value in this one bare parameter


def add_adapters(encoder: Encoder, settings: Lora, seed: int) -> None:
    """Train the heads, as `tune=head` does, and adapters. The model's output is unchanged until they learn."""
    towers = [getattr(encoder, name) for name in dict.fromkeys(settings.towers)]
    names = {id(module): name for name, module in encoder.library_model.named_modules()}
    offered = [list(_candidates(tower, names)) for tower in towers]
    targets = _choose([name for candidates in offered for name in candidates], settings.targets)
    for kind, candidates in zip(settings.towers, offered, strict=False):
        if not set(candidates) & set(targets):
            raise UserError(f"LoRA finds no linear layer to adapt in the {kind} tower. Drop it from lora.towers.")
    packed = [name for name in targets if name.endswith(PACKED)]
    if packed and settings.dropout:
        raise UserError(f"lora.dropout cannot apply to open_clip's {PACKED}. Set it to 0, or name lora.targets.")
    config = partial(LoraConfig, r=settings.rank, lora_alpha=settings.alpha, lora_dropout=settings.dropout)
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(seed)
        # Layers first: adapting a bare parameter wraps its module, which hides the layers inside it.
        if layers := [name for name in targets if name not in packed]:
            inject_adapter_in_model(config(target_modules=layers), encoder.library_model)
        if packed:
            inject_adapter_in_model(config(target_modules=[], target_parameters=packed), encoder.library_model)
    encoder.library_model.eval()
    encoder.tune("head")
    for tower in towers:
        adapters = {id(p): name for name, p in encoder.library_model.named_parameters() if ".lora_" in name}
        for parameter in tower.parameters():
            parameter.requires_grad_(parameter.requires_grad or id(parameter) in adapters)
        tower.cut = 1
        _require_gradients(tower, Image.new("RGB", (32, 32)) if tower is encoder.image else "a", adapters)


def merge_adapters(encoder: Encoder) -> None:
    """Fold the adapters into the weights, leaving the stock architecture."""
    for name, module in reversed(list(encoder.library_model.named_modules())):
        if isinstance(module, BaseTunerLayer):
            base = module.get_base_layer()
            attribute = getattr(module, "parameter_name", "weight")
            # A new parameter, because the old one is shared with the base model.
            setattr(base, attribute, nn.Parameter(getattr(base, attribute).detach().clone(), requires_grad=False))
            module.merge()
            encoder.library_model.set_submodule(name, base)
    vars(encoder.library_model).pop("peft_config", None)


def _candidates(tower: Tower, names: dict[int, str]) -> Iterator[str]:
    for part in (part for block in tower.blocks for part in block.parts if isinstance(part, nn.Module)):
        for module in part.modules():
            if isinstance(module, nn.Linear):
                yield names[id(module)]
            elif getattr(module, PACKED, None) is not None:
                yield f"{names[id(module)]}.{PACKED}"


def _choose(candidates: list[str], wanted: Sequence[str]) -> list[str]:
    for target in wanted:
        if not any(name.endswith(f".{target}") for name in candidates):
            known = ", ".join(sorted({name.rpartition(".")[2] for name in candidates}))
            raise UserError(f"lora.targets names '{target}', which matches no layer. The blocks have: {known}.")
    return [name for name in candidates if not wanted or name.endswith(tuple(f".{target}" for target in wanted))]


def _require_gradients(tower: Tower, example: object, adapters: dict[int, str]) -> None:
    """Some modules read a layer's weight instead of calling the layer, and its adapter would never train."""
    mine = [parameter for parameter in tower.parameters() if id(parameter) in adapters]
    with torch.enable_grad():
        output = tower.run_trained(Features.collate(tower.run_frozen([tower.prepare(example)]), tower.device))
        gradients = torch.autograd.grad(output.sum(), mine, allow_unused=True)
    if unused := [adapters[id(p)] for p, gradient in zip(mine, gradients, strict=True) if gradient is None]:
        raise UserError(f"The model never calls the adapter {unused[0]}. Name other layers in lora.targets.")
