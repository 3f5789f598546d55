"""Composed image retrieval: one query from a picture, which says who, and words, which say where or how."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.model import Model

IMAGE_WEIGHT = 0.65  # against 1 for the words
NEUTRAL_TEXT = "a photo of it."
MAX_PHOTOS_SAMPLED = 2048
MIN_SPREAD = 1e-6


def compose_query(model: Model, images: Tensor, texts: Sequence[str], photos: Tensor) -> Tensor:
    """Queries for "this object, on a shelf": a weighted sum of an image's embedding and the direction of its words.

    That direction is the text's embedding less that of a text which says nothing. Each part is first scaled so
    that its scores over the photos have unit variance, since training changes the two scales severalfold.

    Args:
        model: The model that embedded the images.
        images: Unit embeddings, [n, d].
        texts: For each image, words such as "on a shelf" or "it is lying on a sofa". One image or text serves all.
        photos: The embeddings that will be searched, [m, d].

    Returns:
        Unit vectors, [n, d], to compare with `photos`.
    """
    embedded = model.embed_texts([*texts, NEUTRAL_TEXT])
    directions = embedded[:-1] - embedded[-1]
    sample = photos[:: 1 + len(photos) // MAX_PHOTOS_SAMPLED]
    return normalize(IMAGE_WEIGHT * _standardized(images, sample) + _standardized(directions, sample), dim=-1)


def _standardized(queries: Tensor, photos: Tensor) -> Tensor:
    return queries / (queries @ photos.T).std(dim=1, correction=0, keepdim=True).clamp(min=MIN_SPREAD)
