"""Alignment and uniformity (Wang and Isola, 2020): how a batch lies on the sphere."""

import torch

from mmcontent.objectives.gather import Views
from mmcontent.objectives.relations import relate

MOST_ROWS = 1024


@torch.no_grad()
def geometry(views: Views) -> dict[str, float]:
    """Both figures for the first rows of a batch, leaving out any that has no pairs to go on."""
    embeddings, identities = views.embeddings[:MOST_ROWS], views.identities[:MOST_ROWS]
    distances = (2 - 2 * embeddings @ embeddings.T).clamp(min=0)
    positive, _ = relate(identities, identities)
    distinct = torch.ones_like(positive).triu(1)
    figures = {}
    if positive.any():
        figures["alignment"] = distances[positive].mean().item()
    if distinct.any():
        figures["uniformity"] = (-2 * distances[distinct]).exp().mean().log().item()
    return figures
