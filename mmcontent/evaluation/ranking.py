"""Searching a gallery in chunks. Ties go to the earlier gallery row, so constant embeddings score as chance."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

SCORES_AT_ONCE = 2**24  # with fewer, a large gallery is read from memory again for every handful of queries
FEW_MATCHES = 8  # for each query; with more, sorting a row is quicker than counting what outranks each
SHOWN = 5

Pairs = Callable[[Tensor], Tensor]  # from the indices of some queries to a truth for each of them and each gallery row


class Ranking(NamedTuple):
    """For each query: the rank of its first match, from 0, its average precision, and the first results."""

    first_match: Tensor
    average_precision: Tensor  # NaN for a query that has no match
    top: Tensor


def rank(queries: Tensor, gallery: Tensor, matches: Pairs, hidden: Pairs | None = None) -> Ranking:
    count, shown = len(queries), min(SHOWN, len(gallery))
    ranking = Ranking(torch.empty(count).long(), torch.empty(count).double(), torch.empty(count, shown).long())
    for rows in torch.arange(count).split(max(1, SCORES_AT_ONCE // len(gallery))):
        scores, wanted = (queries[rows] @ gallery.T).nan_to_num_(0), matches(rows)
        if hidden:
            unseen = hidden(rows)
            scores, wanted = scores.masked_fill_(unseen, -torch.inf), wanted & ~unseen
        row, place = _places(scores, wanted)
        found = torch.bincount(row, minlength=len(rows))
        nth = torch.arange(1, len(row) + 1) - (found.cumsum(0) - found)[row]
        ranking.average_precision[rows] = torch.bincount(row, nth.double() / (place + 1), len(rows)) / found
        ranking.first_match[rows] = torch.full((len(rows),), len(gallery)).scatter_reduce(0, row, place, "amin")
        ranking.top[rows] = scores.topk(shown).indices
    return ranking


def equal(of_queries: Iterable[Hashable], of_gallery: Iterable[Hashable]) -> Pairs:
    codes: dict[Hashable, int] = {}
    left, right = (
        torch.tensor([codes.setdefault(value, len(codes)) for value in values], dtype=torch.int32)
        for values in (of_queries, of_gallery)
    )
    return lambda rows: left[rows, None] == right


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
