"""Setting a tuned model's logit scale and bias, when training used a temperature of its own.

Fine-tuning spreads cosines about three times wider. Under SigLIP's old scale, the probabilities of a
product and of its look-alikes would all round to 1, and the stock pipeline would rank them at random.
"""

from contextlib import suppress

import torch
from torch import Tensor

from mmcontent.encoders.cache import Item
from mmcontent.encoders.model import Model
from mmcontent.records.images import UnreadableImage
from mmcontent.sampling.dataset import Batch
from mmcontent.utils import distributed

MAX_VIEWS = 256  # on each process


def calibrated_logits(base: Model, tuned: Model, batch: Batch) -> dict[str, Tensor]:
    """The scale and bias under which a batch's logits have the mean and spread that they had before.

    All processes must call it, each with its share of the batch.
    """
    shares = distributed.on_all(lambda: _embeddings([base, tuned], batch))
    statistics = []
    for of_model in zip(*shares, strict=True):
        images = [row for rows, _ in of_model for row in rows]
        texts = [row for _, rows in of_model for row in rows]
        if len(images) < 2 or not texts:
            return {}
        statistics.append(torch.std_mean(torch.stack(images) @ torch.stack(texts).T))
    (old_spread, old_mean), (new_spread, new_mean) = statistics
    if not (old_spread > 0 and new_spread > 0):
        return {}
    old = {name: value.detach().cpu() for name, value in base.encoder.logit_parameters().items()}
    new = {"logit_scale": old["logit_scale"] + (old_spread / new_spread).log()}
    if "logit_bias" in old:
        shift = old["logit_scale"].exp() * old_mean - new["logit_scale"].exp() * new_mean
        new["logit_bias"] = old["logit_bias"] + shift
    return new


def _embeddings(models: list[Model], batch: Batch) -> list[tuple[Tensor, Tensor]]:
    """For each model, the embeddings of this process's images and texts."""
    images = [one.item for one in batch.images[:MAX_VIEWS] if _is_readable(models[0], one.item)]
    texts = [one.item for one in batch.texts[:MAX_VIEWS]]
    none = torch.zeros(0)
    with distributed.alone():
        return [
            (one.embed_images(images) if images else none, one.embed_texts(texts) if texts else none) for one in models
        ]


def _is_readable(model: Model, image: Item) -> bool:
    """A stream may hold broken images."""
    with suppress(UnreadableImage):
        return bool(model.images.load([image]))
    return False
