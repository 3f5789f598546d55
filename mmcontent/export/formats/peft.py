"""A LoRA run as a peft adapter, to be put on its base model."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import peft
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from mmcontent.config.run import Run
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import open_base
from mmcontent.encoders.names import hub_id, local_folder, public_name
from mmcontent.export.base import Exporter, ExportOutput
from mmcontent.export.formats.transformers import run_model, usage_of_model
from mmcontent.utils.errors import UserError

HEADS = ("vision_model.head", "text_model.head", "visual_projection", "text_projection")


class PeftExporter(Exporter):
    """The adapter with every other trained weight, such as the heads, and the logits' scale and bias."""

    library = "peft"
    merges_adapters = False
    supports_half = True

    @property
    def run(self) -> Run:
        return Run(Path(self.options.source).expanduser())

    def check(self, encoder: Encoder) -> None:
        if not (encoder.has_adapters() and encoder.library == "transformers" and self.run.exists()):
            raise UserError(
                f"{self.options.source} is not a tune=lora run of a transformers model. "
                "Export it whole, in another format."
            )

    def write(self, encoder: Encoder, folder: Path) -> None:
        recipe = self.run.recipe()
        self.base = open_base(recipe.model, self.run)[0]
        weights = dict(encoder.library_model.named_parameters())
        adapters = [name for name in weights if ".lora_" in name]
        modules = _changed_modules(weights, dict(self.base.library_model.named_parameters()))
        config = peft.LoraConfig(
            r=recipe.lora.rank,
            lora_alpha=recipe.lora.alpha,
            target_modules=sorted({name.partition(".lora_")[0] for name in adapters}),
            modules_to_save=modules,
            base_model_name_or_path=self._base_name(recipe.model),
            revision=self.base.revision if hub_id(recipe.model) else None,
        )
        config.save_pretrained(str(folder))
        whole = [name for name in weights if name.startswith(tuple(f"{module}." for module in modules))]
        tensors = {}
        for name in [*adapters, *whole, *encoder.logit_parameters()]:
            stored_name = "base_model.model." + re.sub(r"(lora_[AB])\.default", r"\1", name)
            tensors[stored_name] = weights[name].detach().half() if self.options.half else weights[name].detach()
        save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
        encoder.processor.save_pretrained(folder)

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        model = peft.PeftModel.from_pretrained(self.base.library_model, folder)
        return run_model(model, folder, images, texts, self.options.towers)

    def usage(self, encoder: Encoder) -> str:
        base = json.dumps(hub_id(self.run.recipe().model) or "path/to/base/model")
        loading = f"PeftModel.from_pretrained(AutoModel.from_pretrained({base}), name)"
        return f"from peft import PeftModel\n{usage_of_model(self.options, 'AutoModel', loading)}"

    def _base_name(self, model: str) -> str | None:
        """A local base is named by its path from the export, and not at all in a push, which would publish that."""
        folder = local_folder(model)
        if folder is None:
            return public_name(model)
        if self.options.repo or self.options.out is None or Run(folder).exists():
            return None
        return os.path.relpath(folder, self.options.out.resolve())


def _changed_modules(weights: Mapping[str, Tensor], base: Mapping[str, Tensor]) -> list[str]:
    """The outermost modules that own a weight which differs from the base's. peft stores these whole."""
    changed = [name for name, weight in weights.items() if name in base and not torch.equal(weight, base[name])]
    owners = {next((head for head in HEADS if name.startswith(head)), name.rpartition(".")[0]) for name in changed}
    owners.discard("")  # the logits' scale and bias
    return sorted(name for name in owners if not any(name.startswith(f"{other}.") for other in owners))
