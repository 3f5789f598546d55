"""Alignment and uniformity (Wang and Isola, 2020): how a batch lies on the sphere."""

import torch
from torch import Tensor

from mmcontent.losses.gather import Views
from mmcontent.losses.relations import relate

MAX_ROWS = 1024


@torch.no_grad()
def geometry(views: Views) -> dict[str, Tensor]:
    """Both metrics for the first rows of a batch. One that has no pairs to go on is NaN."""
    embeddings = views.embeddings[:MAX_ROWS]
    identities = views.identities[:MAX_ROWS]
    distances = (2 - 2 * embeddings @ embeddings.T).clamp(min=0)
    positive, _ = relate(identities, identities)
    distinct = torch.ones_like(positive).triu(1)
    return {
        "alignment": (distances * positive).sum() / positive.sum(),
        "uniformity": (((-2 * distances).exp() * distinct).sum() / distinct.sum()).log(),
    }
