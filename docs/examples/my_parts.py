"""An engine, a loss term, a tuning mode and an exporter that live outside the package."""

import torch
from PIL import Image
from safetensors.torch import save_model

import mmcontent


class Fog(mmcontent.Engine):
    """Variants in fog."""

    style = {"weather": ["in fog", "on a misty day"]}  # noqa: RUF012

    def paint(self, source, spec):
        fog = Image.new("RGB", source.image.size, "white")
        return Image.blend(source.image, fog, spec.rng().uniform(0.2, 0.6))


class Centred(mmcontent.LossTerm):
    """Keeps the batch's mean embedding short, so that images use the whole sphere."""

    def forward(self, inputs):
        return inputs.all_images.embeddings.mean(dim=0).square().sum()


class Norms(mmcontent.TuningMode):
    """Trains the layer norms alone."""

    def parameters(self, tower):
        modules = [part for stage in tower.stages for part in stage.parts if isinstance(part, torch.nn.Module)]
        norms = [one for module in modules for one in module.modules() if isinstance(one, torch.nn.LayerNorm)]
        return [weight for norm in norms for weight in norm.parameters()]


class WeightsOnly(mmcontent.Exporter):
    """One file of weights."""

    def write(self, encoder, folder):
        save_model(encoder.library_model, str(folder / "weights.safetensors"))
