"""The ranks of each query's right answers. Ties go to the earlier row, so constant embeddings score as chance."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmcontent.search.descriptors import Descriptors
from mmcontent.search.scoring import PairMask, Scorer

FEW_MATCHES = 8  # for each query; with more, sorting a row is quicker than counting what outranks each
SHOWN = 5


class Ranking(NamedTuple):
    """The outcome of a search, with one row for each query.

    Attributes:
        first_match: The rank of its first match, from 0, or the size of the gallery if it has none.
        average_precision: NaN if it has no match.
        top: The gallery rows of its first results.
        top_scores: Their scores, which are minus infinity where fewer rows were visible.
    """

    first_match: Tensor
    average_precision: Tensor
    top: Tensor
    top_scores: Tensor


def rank(scorer: Scorer, queries: Descriptors, matches: PairMask, hidden: PairMask | None = None) -> Ranking:
    """Rank the gallery for each query. `matches` says which rows are right, and `hidden` which do not take part."""
    parts = []
    for rows, scores in scorer.chunks(queries, hidden):
        wanted = matches(rows) if hidden is None else matches(rows) & scores.isfinite()
        row, place = _places(scores, wanted)
        found = torch.bincount(row, minlength=len(rows))
        nth = torch.arange(1, len(row) + 1) - (found.cumsum(0) - found)[row]
        precision = torch.bincount(row, nth.double() / (place + 1), len(rows)).double() / found
        first_match = torch.full((len(rows),), len(scorer.gallery)).scatter_reduce(0, row, place, "amin")
        top = _top(scores)
        parts.append((first_match, precision, top, scores.gather(1, top)))
    return Ranking(*map(torch.cat, zip(*parts, strict=True)))


def rank_by_cosine(queries: Tensor, gallery: Tensor, matches: PairMask, hidden: PairMask | None = None) -> Ranking:
    """`rank` for unit vectors, be they of images or of texts."""
    return rank(Scorer(Descriptors(gallery), range(len(gallery)), "cosine"), Descriptors(queries), matches, hidden)


def _top(scores: Tensor) -> Tensor:
    """The columns of each row's best scores. `topk` breaks ties as it likes, so rows that have any are sorted."""
    values, columns = scores.topk(min(SHOWN + 1, scores.shape[1]))
    has_ties = ((values[:, 1:] == values[:, :-1]) & values[:, 1:].isfinite()).any(dim=1)
    columns[has_ties] = scores[has_ties].argsort(dim=1, descending=True, stable=True)[:, : columns.shape[1]]
    return columns[:, :SHOWN]


def _places(scores: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the rank of each match, sorted by both."""
    rows, columns = wanted.nonzero().T
    if len(rows) > FEW_MATCHES * len(scores):
        rows, places = wanted.gather(1, scores.argsort(dim=1, descending=True, stable=True)).nonzero().T
        return rows, places
    values = scores.numpy()
    ahead = [
        (values[row, :column] >= values[row, column]).sum() + (values[row, column:] > values[row, column]).sum()
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True)
    ]
    places = torch.tensor(ahead, dtype=torch.long)
    order = (rows * scores.shape[1] + places).argsort()
    return rows[order], places[order]
