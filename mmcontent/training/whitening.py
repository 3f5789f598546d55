"""Within-instance whitening: regularised linear discriminant analysis (Fisher, 1936) of the pooled vectors.

It shrinks the directions in which the views of one instance differ, and keeps those in which instances differ most.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmcontent.config.sections.training import Whitening
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.model import Model
from mmcontent.encoders.whitening import Whitener, heads_of, spare_directions, spare_units
from mmcontent.sampling.dataset import Example
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import stable_hash
from mmcontent.utils.logging import info
from mmcontent.utils.progress import bar

FIT_ALPHA = 0.5  # fixed, so that a run's weights do not depend on train.interpolate, which may change
RIDGE = 0.7  # added to the within-instance covariance, in units of its mean eigenvalue
WITHIN_SHARE = 0.01  # of that covariance, which ranks the directions beyond those that the instances span
MIN_WIDTH = 256  # narrower models have no directions to spare
MIN_DIMENSIONS = 16
MIN_DIFFERENCES = 32  # images beyond the first of each instance
MAX_IMAGES = 4096
MAX_VIEWS = 64  # of one instance


def fit_whitening(
    base: Model, weights: Mapping[str, Tensor], examples: Sequence[Example], settings: Whitening
) -> dict[str, Tensor]:
    """The entries to add to a run's `weights`, or none where whitening does not apply. All processes must call it.

    Args:
        base: The model that training started from.
        weights: The trained weights, before interpolation.
        examples: The training images. Those of one group should embed alike.
        settings: The recipe's `whitening` section.
    """
    if settings.strength == 0:
        return {}
    groups = _groups(examples)
    if obstacle := _obstacle(base.encoder, groups, settings):
        info(f"No whitening: {obstacle}.")
        return {}
    tuned = base.tuned(dict(weights), FIT_ALPHA)
    model = tuned.encoder.library_model
    basis = spare_directions(model, settings.dimensions)
    if settings.dimensions is None and basis.shape[1] < MIN_DIMENSIONS:
        info("No whitening: the text tower leaves too few directions unused.")
        return {}
    labels = torch.tensor([label for label, images in enumerate(groups) for _ in images])
    pooled = _pooled_vectors(tuned, [image for images in groups for image in images])
    fitted = distributed.on_all(lambda: _whitener(model, pooled, labels, basis, settings.strength))[0]
    if fitted is None:
        info("No whitening: the views of each instance embed alike already.")
        return {}
    return fitted.as_weights()


def discriminant(features: Tensor, labels: Tensor, size: int) -> Tensor | None:
    """The projection `[width, size]` of centred `features`, or None if they do not vary within and between labels."""
    sums = features.new_zeros(int(labels.max()) + 1, features.shape[1]).index_add_(0, labels, features)
    means = (sums / labels.bincount()[:, None])[labels]
    within = (features - means).T @ (features - means)
    between = means.T @ means
    if not (within.trace() > 1e-8 * between.trace() > 0):
        return None
    variances, axes = torch.linalg.eigh(within)
    whiten = axes * (variances + RIDGE * variances.mean()).rsqrt()
    _, ranked = torch.linalg.eigh(whiten.T @ (between + WITHIN_SHARE * within) @ whiten)
    return whiten @ ranked[:, -size:]


def _groups(examples: Sequence[Example]) -> list[list[Any]]:
    """The images of the groups that have several: of a fixed sample of them, in large data."""
    by_group: dict[Hashable, list[Example]] = defaultdict(list)
    for example in examples:
        by_group[example.group].append(example)
    groups = []
    room = MAX_IMAGES
    for _, members in sorted(enumerate(by_group.values()), key=lambda numbered: stable_hash(numbered[0])):
        if len(members) > 1 and room > 0:
            groups.append([example.image.item for example in members[:MAX_VIEWS]])
            room -= len(groups[-1])
    return groups


def _obstacle(encoder: Encoder, groups: list[list[Any]], settings: Whitening) -> str | None:
    heads = heads_of(encoder.library_model)
    if heads is None:
        return "it needs a SigLIP of the transformers library"
    width = heads[1].out_features
    if settings.dimensions and settings.dimensions > width // 2:
        raise UserError(f"whitening.dimensions={settings.dimensions} is too many. Give at most {width // 2}.")
    if settings.dimensions is None and width < MIN_WIDTH:
        return "the model is too narrow"
    if encoder.has_adapters() or encoder.image.adapter:
        return "an adapter could not hold it"
    if not any(weight.requires_grad for weight in encoder.image.parameters()):
        return "it changes the image head, and the image tower is frozen"
    if len(groups) < 2 or sum(len(images) - 1 for images in groups) < MIN_DIFFERENCES:
        return "it needs indexed data with several views of each instance"
    return None


@torch.no_grad()
def _pooled_vectors(model: Model, images: list[Any]) -> Tensor:
    """What the image head's attention gives, `[images, width]`."""
    tower = model.encoder.image
    mine = distributed.shard(images)

    def of_mine() -> list[Tensor]:
        found: list[Tensor] = []
        norm = model.encoder.library_model.vision_model.head.layernorm
        hook = norm.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].cpu()))
        with hook, bar("Whitening", len(mine), transient=True) as advance:
            for rows in model.images.batches(mine, evict=False):
                tower.run_trained(tower.collate(rows))
                advance(len(rows))
        return found

    return torch.cat([batch for batches in distributed.on_all(of_mine) for batch in batches])


@torch.no_grad()
def _whitener(model: Any, pooled: Tensor, labels: Tensor, basis: Tensor, strength: float) -> Whitener | None:
    head = model.vision_model.head
    units = spare_units(head, basis.shape[1])
    normed = head.layernorm(pooled.to(head.probe))
    hidden = head.mlp.activation_fn(head.mlp.fc1(normed))
    embeddings = pooled.double() + head.mlp.fc2(hidden).cpu()
    centre = normed.cpu().double().mean(dim=0)
    features = normed.cpu() - centre
    projection = discriminant(features, labels, basis.shape[1])
    if projection is None:
        return None
    length = embeddings.norm(dim=1).mean()
    projection *= strength * length / (features @ projection).norm(dim=1).mean()
    whitened = embeddings - embeddings @ basis @ basis.T + features @ projection @ basis.T
    # The pooled vector itself reaches the output, and blurs the code. The units take its share out again.
    scales = head.layernorm.weight.cpu().double()
    projection -= pooled.std(dim=1, correction=0).mean() * (scales / (scales**2 + 1e-4))[:, None] * basis
    gains = (features @ projection).std(dim=0).clamp(min=1e-6)
    return Whitener(
        units=units,
        reader=(projection / gains).T.float(),
        centre=centre.float(),
        gains=gains.float(),
        offset=-(pooled.double().mean(dim=0) @ basis).float(),
        basis=basis.float(),
        unit_means=hidden.mean(dim=0).cpu()[units],
        log_growth=(whitened.norm(dim=1).mean() / length).log().float(),
    )
