"""A frozen DINO backbone behind the activation cache, for telling objects apart without words."""

import torch
import transformers
from PIL import Image
from torch import Tensor

from mmcontent.encoders.cache import Activations
from mmcontent.encoders.hub import loading, pretrained
from mmcontent.encoders.tower import Stage, Tower
from mmcontent.utils.devices import choose_precision

PATCHES = 8  # along each side of what the model sees
CELLS = 4  # along each side of the grid that its patch tokens are averaged into


def load_backbone(name: str, cache: bool, precision: str, otherwise: str) -> Activations:
    """The backbone as activations, whose rows hold the mean features of each cell of a grid over the image.

    `otherwise` tells the user how to do without the model if it cannot be loaded.
    """
    with loading("gate.model", name, otherwise):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not config.model_type.startswith(("dinov2", "dinov3_vit")):
            raise ValueError("it is not a DINOv2 or DINOv3 ViT")
        model = pretrained(transformers.AutoModel, name)
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    side = PATCHES * model.config.patch_size

    def prepare(image: Image.Image) -> Tensor:
        resized = image.resize((side, side), Image.Resampling.BICUBIC)
        return processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"][0]

    def run(pixels: Tensor, _: Tensor) -> Tensor:
        grid = model(pixels).last_hidden_state[:, -(PATCHES**2) :].mT.unflatten(2, (PATCHES, PATCHES))
        return torch.nn.functional.adaptive_avg_pool2d(grid, CELLS).flatten(1)

    settings = PATCHES, CELLS, processor.image_mean, processor.image_std
    tower = Tower(
        [Stage([model], run), Stage.of()], prepare, settings, precision=choose_precision(model.device, precision)
    )
    return Activations(tower, cache, by_pixels=True)
