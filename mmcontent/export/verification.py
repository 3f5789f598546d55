"""Checking that an export, loaded as its users would load it, computes what the model does."""

import math
from itertools import count

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.model import Model
from mmcontent.export.base import ExportOutput
from mmcontent.utils.errors import UserError

TEXTS = ("A Photo of the RED Mug.", "Crème brûlée, 2-for-1 (naïve)!", "a very long caption " * 40)
ASPECT_RATIOS = (1.4, 0.6, 1.9)
MIN_COSINE = 0.9999
MIN_COSINE_IN_HALF = 0.999
MAX_LOGIT_ERROR = 0.002
MAX_LOGIT_ERROR_IN_HALF = 0.1


def logit_terms(encoder: Encoder) -> tuple[float, float]:
    """The scale and the bias that turn a cosine into a logit."""
    terms = {name: parameter.item() for name, parameter in encoder.logit_parameters().items()}
    return math.exp(terms.get("logit_scale", 0.0)), terms.get("logit_bias", 0.0)


class Reference:
    """What a model computes for some awkward inputs, taken before it is merged or converted."""

    def __init__(self, encoder: Encoder, half: bool) -> None:
        self.half = half
        side = encoder.image.input_size[1]
        self.images = [_test_image(side, ratio) for ratio in ASPECT_RATIOS]
        self.texts = list(TEXTS) if encoder.has_text else []
        model = Model.of(encoder, cache=False, precision="fp32")
        self.embeddings = {"image": model.embed_images(self.images, progress=False)}
        if self.texts:
            self.embeddings["text"] = model.embed_texts(self.texts, progress=False)
        self.token_ids = [encoder.text.prepare(text) for text in self.texts]
        self.scale, self.bias = logit_terms(encoder)

    def verify(self, output: ExportOutput) -> list[str]:
        """Say in words what is equal in the export's output. A mismatch raises a `UserError`."""
        verified = []
        if output.token_ids is not None:
            self._verify_token_ids(output.token_ids)
        for tower, found in (("image", output.image_embeddings), ("text", output.text_embeddings)):
            if found is not None:
                cosine = self._lowest_cosine(f"{tower} embeddings", found, self.embeddings[tower])
                verified.append(f"the embeddings of {len(found)} {tower}s (lowest cosine {cosine:.6f})")
        if output.token_ids is not None:
            verified.append("the token ids")
        if output.logits is not None:
            self._verify_logits(output)
            verified.append("the logits' scale and bias")
        return verified

    def _verify_token_ids(self, found: Tensor) -> None:
        for text, expected, row in zip(self.texts, self.token_ids, torch.as_tensor(found), strict=True):
            if expected.tolist() != row[: len(expected)].tolist():
                raise self._mismatch(f"'{text[:40]}' has other token ids")

    def _lowest_cosine(self, what: str, found: Tensor, expected: Tensor) -> float:
        if tuple(found.shape) != tuple(expected.shape):
            raise self._mismatch(f"{what} have the shape {list(found.shape)}, not {list(expected.shape)}")
        cosine = (expected * _unit(found)).sum(dim=1).min().item()
        if not cosine >= (MIN_COSINE_IN_HALF if self.half else MIN_COSINE):  # NaN fails too
            raise self._mismatch(f"{what} have a cosine of only {cosine:.5f} to the model's")
        return cosine

    def _verify_logits(self, output: ExportOutput) -> None:
        """Against the export's own embeddings where it gives them, since the scale magnifies their rounding."""
        images = self.embeddings["image"] if output.image_embeddings is None else _unit(output.image_embeddings)
        texts = self.embeddings["text"] if output.text_embeddings is None else _unit(output.text_embeddings)
        error = (torch.as_tensor(output.logits) - (self.scale * images @ texts.T + self.bias)).abs().max()
        is_exact = output.image_embeddings is not None and output.text_embeddings is not None and not self.half
        if not error < (MAX_LOGIT_ERROR if is_exact else MAX_LOGIT_ERROR_IN_HALF):
            raise self._mismatch("the logits have another scale or bias")

    def _mismatch(self, fault: str) -> UserError:
        fix = "Export in full precision" if self.half else "Try another format"
        return UserError(f"The export failed its check, and nothing was written: {fault}. {fix}.")


def _unit(embeddings: Tensor) -> Tensor:
    return normalize(torch.as_tensor(embeddings).float())


def _test_image(side: int, aspect_ratio: float) -> Image.Image:
    """Blobs of colour, with odd sides.

    The margin that a centre crop leaves is even, because the two libraries split an odd one differently.
    """
    short = (side + side // 3) | 1
    lengths = count(int(short * max(aspect_ratio, 1 / aspect_ratio)) | 1, 2)
    long = next(length for length in lengths if (side * length // short - side) % 2 == 0)
    blobs = np.random.default_rng(long).integers(40, 216, (7, 9, 3), dtype=np.uint8)
    size = (long, short) if aspect_ratio > 1 else (short, long)
    return Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)
