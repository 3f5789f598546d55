"""Setting a tuned model's logit scale and bias, when training used a temperature of its own.

Fine-tuning spreads cosines about three times wider. Under SigLIP's old scale, the probabilities of a
product and of its look-alikes would all round to 1, and the stock pipeline would rank them at random.
"""

import torch
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.sampling.sampler import Batch
from mmcontent.utils import distributed

MAX_VIEWS = 512


def calibrated_logits(base: Model, tuned: Model, batch: Batch) -> dict[str, Tensor]:
    """The scale and bias under which the batch's logits have the mean and spread that they had before."""
    parts = distributed.all_gather_object(lambda: (batch.images[:MAX_VIEWS], batch.texts[:MAX_VIEWS]))
    images = [image for part, _ in parts for image in part][:MAX_VIEWS]
    texts = [text for _, part in parts for text in part][:MAX_VIEWS]
    if len(images) < 2 or not texts:
        return {}
    (old_spread, old_mean), (new_spread, new_mean) = (
        torch.std_mean(model.embed_images(images) @ model.embed_texts(texts).T) for model in (base, tuned)
    )
    if not (old_spread > 0 and new_spread > 0):
        return {}
    old = {name: value.detach().cpu() for name, value in base.encoder.logit_parameters().items()}
    new = {"logit_scale": old["logit_scale"] + (old_spread / new_spread).log()}
    if "logit_bias" in old:
        shift = old["logit_scale"].exp() * old_mean - new["logit_scale"].exp() * new_mean
        new["logit_bias"] = old["logit_bias"] + shift
    return new
