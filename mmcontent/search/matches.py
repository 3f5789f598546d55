"""What a search returns."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from mmcontent.search.scoring import Candidates
from mmcontent.search.storage import Row


class _MatchFields(NamedTuple):
    instance: str
    score: float
    image: str
    caption: str | None


class Match(_MatchFields):
    """One result of a search. It unpacks as its first four attributes.

    Attributes:
        instance: The id.
        score: Under the scoring that was asked for. It is at most 1.
        image: The path or address of the instance's best picture.
        caption: That picture's first caption.
        cosine: Between the query and that picture, whatever the scoring.
        row: All of that picture's columns, the user's own included.
    """

    cosine: float
    row: dict[str, Any]


def match_of(row: Row, score: float, cosine: float) -> Match:
    match = Match(row["instance"], score, row["image"], row.get("caption"))
    match.cosine = cosine
    match.row = row
    return match


def list_matches(
    found: Candidates, queries: Tensor, embeddings: Tensor, rows: Sequence[Row], threshold: float | None
) -> list[list[Match]]:
    """For each query, its candidates that score above the threshold."""
    least = -math.inf if threshold is None else threshold
    results = []
    for query, pictures, scores in zip(queries, found.pictures.numpy(), found.scores.numpy(), strict=True):
        candidates = zip(pictures.tolist(), scores.tolist(), (embeddings[pictures] @ query).tolist(), strict=True)
        results.append([match_of(rows[at], score, cosine) for at, score, cosine in candidates if score > least])
    return results
