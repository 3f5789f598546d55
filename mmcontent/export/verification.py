"""Checking that the stock library makes of an export what we make of the model."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.model import Model
from mmcontent.encoders.styles import StyleHeads
from mmcontent.encoders.tower import Features
from mmcontent.export.formats import Output
from mmcontent.utils.errors import UserError

TEXTS = ("A Photo of the RED Mug.", "Crème brûlée, 2-for-1 (naïve)!", "a very long caption " * 40)
MIN_COSINE, MIN_COSINE_IN_HALF = 0.9999, 0.999


class Reference:
    """What a model makes of some awkward inputs, taken before it is merged or converted."""

    def __init__(self, encoder: Encoder, heads: StyleHeads | None = None) -> None:
        side = encoder.image.prepare(Image.new("RGB", (64, 64))).shape[-1]
        self.pictures = [_picture(side, stretch) for stretch in (1.4, 0.6, 1.9)]
        model = Model.of(encoder, cache=False)
        self.images, self.texts = model.embed_images(self.pictures), model.embed_texts(TEXTS)
        self.styles = self._styles(encoder, heads) if heads else None
        self.ids = [encoder.text.prepare(text) for text in TEXTS]
        logits = {name: value.item() for name, value in encoder.logit_parameters().items()}
        self.scale, self.bias = float(np.exp(logits["logit_scale"])), logits.get("logit_bias", 0.0)

    def require_same(self, output: Output, library: str, half: bool) -> None:
        if fault := self._fault(output, half):
            raise UserError(
                f"The export failed its check, and nothing was written: in {library}, {fault}. "
                f"{'Export in full precision' if half else 'Try another format'}."
            )

    def require_same_styles(self, encoder: Encoder, heads: StyleHeads | None) -> None:
        if not (self._styles(encoder, heads) * self.styles).sum(dim=-1).min() >= MIN_COSINE:
            raise UserError(
                f"The export failed its check, and nothing was written: in {encoder.library}, the style heads give "
                "other embeddings. Try another format."
            )

    @torch.no_grad()
    def _styles(self, encoder: Encoder, heads: StyleHeads | None) -> Any:
        spaces = []
        for tower, side, items in ((encoder.image, "image", self.pictures), (encoder.text, "text", TEXTS)):
            features = Features.collate(tower.run_frozen([tower.prepare(item) for item in items]), tower.device)
            spaces += replace(tower, styles=getattr(heads, side)).run_spaces(features)[1:]
        return torch.cat(spaces)

    def _fault(self, output: Output, half: bool) -> str | None:
        for text, ours, theirs in zip(TEXTS, self.ids, () if output.ids is None else output.ids, strict=False):
            if not torch.equal(ours, theirs[: len(ours)]):
                return f"'{text[:40]}' has other token ids"
        found: dict[str, Any] = {"image": output.images, "text": output.texts}
        for (tower, theirs), ours in zip(found.items(), (self.images, self.texts), strict=True):
            if theirs is not None:
                cosine = (ours * normalize(theirs)).sum(dim=1).min().item()
                if not cosine >= (MIN_COSINE_IN_HALF if half else MIN_COSINE):
                    return f"{tower} embeddings have a cosine of only {cosine:.5f} to ours"
        if output.logits is not None:
            expected = self.scale * normalize(found["image"]) @ normalize(found["text"]).T + self.bias
            if not (output.logits - expected).abs().max() < (0.1 if half else 0.002):
                return "the logits have another scale or bias"
        return None


def _picture(side: int, stretch: float) -> Image.Image:
    """Blobs of colour, with odd sides.

    The margin that a centre crop leaves is even, because the two libraries split an odd one differently.
    """
    short = (side + side // 3) | 1
    long = next(n for n in count(int(short * max(stretch, 1 / stretch)) | 1, 2) if (side * n // short - side) % 2 == 0)
    blobs = np.random.default_rng(long).integers(40, 216, (7, 9, 3), dtype=np.uint8)
    return Image.fromarray(blobs).resize((long, short) if stretch > 1 else (short, long), Image.Resampling.BICUBIC)
