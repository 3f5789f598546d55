"""Local features for re-ranking: binary codes of patch tokens, compared by a Chamfer similarity.

A picture's codes depend on that picture alone, so they can be stored, and take under 5 KB for a ViT-B.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d

GRID = 7
REGIONS = GRID * GRID
MATCHED_REGIONS = 16  # the rest of a picture is taken for background


def patch_codes(tokens: Tensor) -> Tensor:
    """Pool the tokens to a grid of regions, subtract the picture's mean, and keep the signs.

    Args:
        tokens: Patch tokens in row-major order, [n, patches, width].

    Returns:
        Packed bits, uint8 [n, REGIONS, width / 8].
    """
    channels = tokens.float().transpose(1, 2)
    side = math.isqrt(channels.shape[2])
    if side * side == channels.shape[2]:
        regions = adaptive_avg_pool2d(channels.unflatten(2, (side, side)), GRID).flatten(2)
    else:
        regions = adaptive_avg_pool1d(channels, REGIONS)
    is_above = regions > regions.mean(dim=2, keepdim=True)
    return torch.from_numpy(np.packbits(is_above.transpose(1, 2).contiguous().numpy(), axis=2))


def patch_similarity(query: Tensor, candidates: Tensor) -> Tensor:
    """How well the best regions of two pictures find a partner in the other, averaged over both directions.

    Args:
        query: One picture's codes, [REGIONS, bytes].
        candidates: Other pictures' codes, [k, REGIONS, bytes].

    Returns:
        A mean of cosines for each candidate, [k]. It is 1 for the same picture.
    """
    cosines = _signs(candidates) @ _signs(query).T / (8 * query.shape[1])
    best_partners = torch.stack([cosines.amax(dim=1), cosines.amax(dim=2)])
    return best_partners.topk(MATCHED_REGIONS, dim=2).values.mean(dim=(0, 2))


def _signs(codes: Tensor) -> Tensor:
    bits = torch.from_numpy(np.unpackbits(codes.numpy(), axis=-1))
    return bits.float().mul_(2).sub_(1)
