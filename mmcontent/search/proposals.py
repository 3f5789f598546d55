"""Box proposals: the places in a photo where an open-vocabulary detector sees something like the catalogue's objects.

The detector is OWL-ViT (Minderer et al., ECCV 2022). Each of its image tokens predicts a box and a class embedding,
which is compared with query embeddings. It only has to say where to look: the encoder decides what each box shows.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_convert, nms

from mmcontent.encoders.hub import loading, pretrained
from mmcontent.utils.devices import inference

DETECTOR = "google/owlvit-base-patch32"
PROPOSALS = 16
MAX_TILES = 4
Window = tuple[int, int, int, int]


class Tokens(NamedTuple):
    """What the detector predicts for each of its image tokens."""

    boxes: Tensor
    embeddings: Tensor
    shifts: Tensor
    scales: Tensor


class Detector:
    """An OWL-ViT or OWLv2 model, given by its hub id or its folder."""

    def __init__(self, name: str = DETECTOR) -> None:
        with loading("--detector", name, "or name another OWL-ViT model"):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not config.model_type.startswith("owl"):
                raise ValueError("it is not an OWL-ViT or OWLv2 model")
            self.model = pretrained(transformers.AutoModelForZeroShotObjectDetection, name)
            self.processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self.side: int = config.vision_config.image_size

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Query embeddings, [texts, d]."""
        length = self.model.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(
            list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        towers = getattr(self.model, self.model.config.model_type)
        with inference(self.model.device):
            pooled = towers.text_model(**tokens.to(self.model.device)).pooler_output
            return normalize(towers.text_projection(pooled).float(), dim=1).cpu()

    @torch.no_grad()
    def look(self, image: Image.Image) -> Tokens:
        """One pass over a picture. The boxes are in its pixels."""
        square = image.resize((self.side, self.side), Image.Resampling.BICUBIC)
        pixels = self.processor.image_processor(square, return_tensors="pt")["pixel_values"]
        with inference(self.model.device):
            grid = self.model.image_embedder(pixels.to(self.model.device))[0].float()
        features = grid.flatten(1, 2)
        head = self.model.class_head
        boxes = box_convert(self.model.box_predictor(features, grid)[0], "cxcywh", "xyxy").clamp(0, 1)
        return Tokens(
            boxes.cpu() * torch.tensor(image.size * 2),
            normalize(head.dense0(features[0]), dim=1).cpu(),
            head.logit_shift(features[0])[:, 0].cpu(),
            head.elu(head.logit_scale(features[0]))[:, 0].cpu() + 1,
        )


def windows(width: int, height: int, side: int) -> list[Window]:
    """The parts of a photo that the detector looks at."""
    tile = max(side, min(width, height))
    starts = [torch.linspace(0, max(0, size - tile), math.ceil(size / tile)).int().tolist() for size in (width, height)]
    return [(x, y, min(x + tile, width), min(y + tile, height)) for x, y in product(*starts)]


def propose(detector: Detector, queries: Tensor, photo: Image.Image) -> tuple[Tensor, Tensor]:
    """The best boxes, [n, 4], and their logits."""
    boxes, logits = [], []
    for window in windows(*photo.size, detector.side):
        tokens = detector.look(photo.crop(window))
        boxes.append(tokens.boxes + torch.tensor(window[:2] * 2))
        logits.append(((tokens.embeddings @ queries.T).amax(dim=1) + tokens.shifts) * tokens.scales)
    kept = nms(torch.cat(boxes), torch.cat(logits), 0.5)[:PROPOSALS]
    return torch.cat(boxes)[kept].round(), torch.cat(logits)[kept]
