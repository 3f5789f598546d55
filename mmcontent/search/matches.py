"""What a search returns."""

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
        image: The path of the instance's best picture.
        caption: That picture's first caption.
        cosine: Between the query and that picture, whatever the scoring.
        row: All of that picture's columns, the user's own included.
    """

    cosine: float
    row: dict[str, Any]


def list_matches(
    found: Candidates, queries: Tensor, embeddings: Tensor, rows: Sequence[Row], threshold: float
) -> list[list[Match]]:
    """For each query, its candidates that score above the threshold."""
    results = []
    for query, pictures, scores in zip(queries, found.pictures.numpy(), found.scores.numpy(), strict=True):
        cosines = embeddings[pictures] @ query
        matches = []
        for picture, score, cosine in zip(pictures.tolist(), scores.tolist(), cosines.tolist(), strict=True):
            if score > threshold:
                row = rows[picture]
                match = Match(row["instance"], score, row["image"], row.get("caption"))
                match.cosine = cosine
                match.row = row
                matches.append(match)
        results.append(matches)
    return results
