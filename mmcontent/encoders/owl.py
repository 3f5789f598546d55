"""OWL-ViT (Minderer et al., ECCV 2022) and OWLv2, which propose boxes for automatic masks and for `identify --find`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_convert

from mmcontent.encoders.hub import loading, pretrained
from mmcontent.utils.devices import inference


class Detections(NamedTuple):
    """What the detector predicts for each of its image tokens.

    Attributes:
        boxes: Left, top, right and bottom, as shares of the picture's width and height, [tokens, 4].
        embeddings: Unit class embeddings, [tokens, d].
        shifts: With `scales`, what turns a token's cosine to a text into a logit, [tokens, 1].
    """

    boxes: Tensor
    embeddings: Tensor
    shifts: Tensor
    scales: Tensor

    def logits(self, texts: Tensor) -> Tensor:
        """The logit of each token for each of some text embeddings, [tokens, texts]."""
        return (self.embeddings @ texts.T + self.shifts) * self.scales

    def boxes_in(self, size: tuple[int, int]) -> Tensor:
        """The boxes in pixels of a picture of this width and height."""
        return self.boxes * torch.tensor(size * 2)


class Detector:
    """An OWL-ViT or OWLv2 model. The weights load on first use.

    Args:
        name: Its hub id or its folder.
        precision: That of its towers, as in `load`.
        key: The option that named it, for the message if it cannot be loaded.
        otherwise: How to do without it, for the same message.
    """

    def __init__(
        self, name: str, precision: str, key: str = "--detector", otherwise: str = "or name another OWL-ViT model"
    ) -> None:
        self.name = name
        self.precision = precision
        self.key = key
        self.otherwise = otherwise

    @property
    def side(self) -> int:
        """The side of its square input, in pixels."""
        model, _ = self._loaded
        return model.config.vision_config.image_size

    def detect(self, image: Image.Image, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The `Detections.boxes` of a picture, and the score of each for each name from 0 to 1, [tokens, names]."""
        detections = self.predict(image)
        return detections.boxes, detections.logits(self.embed_texts(names)).sigmoid()

    @torch.no_grad()
    def predict(self, image: Image.Image) -> Detections:
        """One pass over a picture. The heads run in fp32, since bf16 would round the boxes to several pixels."""
        model, processor = self._loaded
        square = image.resize((self.side, self.side), Image.Resampling.BICUBIC)  # so that OWLv2 does not pad it
        pixels = processor.image_processor(square, return_tensors="pt")["pixel_values"]
        with inference(model.device, self.precision):
            grid = model.image_embedder(pixels.to(model.device))[0].float()
        features = grid.flatten(1, 2)
        head = model.class_head
        return Detections(
            boxes=box_convert(model.box_predictor(features, grid)[0], "cxcywh", "xyxy").clamp(0, 1).cpu(),
            embeddings=normalize(head.dense0(features[0]), dim=1).cpu(),
            shifts=head.logit_shift(features[0]).cpu(),
            scales=head.elu(head.logit_scale(features[0])).cpu() + 1,
        )

    def embed_texts(self, names: Sequence[str]) -> Tensor:
        """Unit query embeddings of objects' names, [names, d]."""
        model, processor = self._loaded
        tokens = processor.tokenizer(
            [f"a photo of {name}" for name in names],
            padding="max_length",
            truncation=True,
            max_length=model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )
        towers = getattr(model, model.config.model_type)
        with inference(model.device, self.precision):
            pooled = towers.text_model(**tokens.to(model.device)).pooler_output
            return normalize(towers.text_projection(pooled).float(), dim=1).cpu()

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading(self.key, self.name, self.otherwise):
            config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            if not config.model_type.startswith("owl"):
                raise ValueError("it is not an OWL-ViT or OWLv2 model")
            model = pretrained(transformers.AutoModelForZeroShotObjectDetection, self.name)
            return model, transformers.AutoProcessor.from_pretrained(self.name, trust_remote_code=False)
