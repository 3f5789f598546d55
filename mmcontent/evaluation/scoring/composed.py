"""Composed image retrieval: one query from a picture, which says who, and words, which say where or how."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.model import Model

IMAGE_WEIGHT = 0.35  # cosines between two images spread wider than those between an image and a text
NEUTRAL_TEXT = "a photo of it."


def compose_query(model: Model, images: Tensor, texts: Sequence[str]) -> Tensor:
    """Queries for "this object, on a shelf": each image's embedding, moved in the direction of its words.

    That direction is the text's embedding less that of a text which says nothing.

    Args:
        model: The model that embedded the images.
        images: Unit embeddings, [n, d].
        texts: For each image, words such as "on a shelf" or "it is lying on a sofa". One image or text serves all.

    Returns:
        Unit vectors, [n, d], to compare with the embeddings of photos.
    """
    embedded = model.embed_texts([*texts, NEUTRAL_TEXT])
    directions = embedded[:-1] - embedded[-1]
    return normalize(IMAGE_WEIGHT * images + directions, dim=-1)
