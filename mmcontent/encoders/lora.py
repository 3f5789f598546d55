"""`tune=lora`: low-rank adapters from peft, in all blocks of a tower or in its last few."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, inject_adapter_in_model
from peft.tuners.tuners_utils import BaseTunerLayer
from PIL import Image
from torch import nn

from mmcontent.encoders.tower import Stage, Tower
from mmcontent.encoders.tuning import TuningMode
from mmcontent.utils.devices import seeded
from mmcontent.utils.errors import UserError

PACKED = "in_proj_weight"  # open_clip keeps query, key and value in this one bare parameter


class LowRankAdapters(TuningMode):
    """The heads train, and adapters in the blocks (Hu et al., 2021). The output is unchanged until they learn."""

    adds_adapters = True

    def prepare(self, encoder: Any, towers: Sequence[Tower]) -> None:
        adapted = {"image" if tower is encoder.image else "text": tower for tower in towers}
        most = max(len(tower.blocks) for tower in adapted.values())
        if (self.lora.blocks or 0) > most:
            raise UserError(f"lora.blocks={self.lora.blocks}, but the model has {most} blocks. Use at most {most}.")
        names = {id(module): name for name, module in encoder.library_model.named_modules()}
        offered = {side: list(_candidates(self._blocks(tower), names)) for side, tower in adapted.items()}
        targets = _choose([name for candidates in offered.values() for name in candidates], self.lora.targets)
        for side, candidates in offered.items():
            if not set(candidates) & set(targets):
                raise UserError(f"LoRA finds no linear layer to adapt in the {side} tower. Give it another mode.")
        self._inject(encoder.library_model, targets)
        # peft matches the ends of names, so open_clip's image blocks may get adapters meant for text. Those stay zero.
        self._adapter_ids: set[int] = set()
        for side, tower in adapted.items():
            adapters = _adapter_weights(encoder.library_model, self._blocks(tower))
            _require_gradients(tower, Image.new("RGB", (32, 32)) if side == "image" else "a", adapters)
            self._adapter_ids.update(map(id, adapters.values()))

    def parameters(self, tower: Tower) -> Iterable[nn.Parameter]:
        adapters = [weight for weight in tower.parameters() if id(weight) in self._adapter_ids]
        return [*adapters, *tower.stages[-1].parameters()]

    def merge(self, encoder: Any) -> None:
        for name, module in reversed(list(encoder.library_model.named_modules())):
            if isinstance(module, BaseTunerLayer):
                base = module.get_base_layer()
                attribute = getattr(module, "parameter_name", "weight")
                # A new parameter, because the old one is shared with the base model.
                setattr(base, attribute, nn.Parameter(getattr(base, attribute).detach().clone(), requires_grad=False))
                module.merge()
                encoder.library_model.set_submodule(name, base)
        vars(encoder.library_model).pop("peft_config", None)

    def _blocks(self, tower: Tower) -> list[Stage]:
        return tower.blocks[-self.lora.blocks :] if self.lora.blocks else tower.blocks

    def _inject(self, library_model: nn.Module, targets: list[str]) -> None:
        packed = [name for name in targets if name.endswith(PACKED)]
        if packed and self.lora.dropout:
            raise UserError(f"lora.dropout cannot apply to open_clip's {PACKED}. Set it to 0, or name lora.targets.")
        config = partial(LoraConfig, r=self.lora.rank, lora_alpha=self.lora.alpha, lora_dropout=self.lora.dropout)
        with seeded(self.seed), warnings.catch_warnings(action="ignore"):
            # Layers first: adapting a bare parameter wraps its module, which hides the layers inside it.
            if layers := [name for name in targets if name not in packed]:
                inject_adapter_in_model(config(target_modules=layers), library_model)
            if packed:
                inject_adapter_in_model(config(target_modules=[], target_parameters=packed), library_model)
        library_model.train(library_model.training)  # new modules start in training mode


def merge_stored_adapter(library_model: Any, folder: Path) -> Any:
    """Merge the adapter in a PEFT folder into the model. peft itself only warns about weights that do not fit."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        model = PeftModel(library_model, PeftConfig.from_pretrained(str(folder)))
        report = model.load_adapter(str(folder), model.active_adapter, torch_device="cpu")
    if misfits := [*report.missing_keys, *report.unexpected_keys]:
        raise ValueError(f"{len(misfits)} of its weights do not fit its base model, such as {misfits[0]}")
    return model.merge_and_unload()


def _candidates(blocks: Sequence[Stage], names: dict[int, str]) -> Iterator[str]:
    for part in (part for block in blocks for part in block.parts if isinstance(part, nn.Module)):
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


def _adapter_weights(library_model: nn.Module, blocks: Sequence[Stage]) -> dict[str, nn.Parameter]:
    inside = {id(weight) for block in blocks for weight in block.parameters()}
    return {name: one for name, one in library_model.named_parameters() if ".lora_" in name and id(one) in inside}


def _require_gradients(tower: Tower, example: object, adapters: dict[str, nn.Parameter]) -> None:
    """Some modules read a layer's weight instead of calling the layer, and its adapter would never train."""
    weights = [weight.requires_grad_() for weight in adapters.values()]
    with torch.enable_grad():
        output = tower.run_whole(tower.collate([tower.prepare(example)]))
        gradients = torch.autograd.grad(output.sum(), weights, allow_unused=True)
    if unused := [name for name, gradient in zip(adapters, gradients, strict=True) if gradient is None]:
        raise UserError(f"The model never calls the adapter {unused[0]}. Name other layers in lora.targets.")
