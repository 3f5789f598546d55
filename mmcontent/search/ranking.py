"""Searching a gallery in chunks. Ties go to the earlier gallery row, so constant embeddings score as chance."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SCORES_AT_ONCE = 2**24  # with fewer, a large gallery is read from memory again for every handful of queries
FEW_MATCHES = 8  # for each query; with more, sorting a row is quicker than counting what outranks each
SHOWN = 5

Pairs = Callable[[Tensor], Tensor]  # from the indices of some queries to a truth for each of them and each gallery row


class Search(NamedTuple):
    """Queries against a gallery.

    Attributes:
        scores: From the indices of some queries, and a mask of the gallery rows that each may not see, to their
            scores [queries, gallery]. A hidden row scores minus infinity.
        queries: The number of queries.
        gallery: The number of gallery rows.
    """

    scores: Callable[[Tensor, Tensor | None], Tensor]
    queries: int
    gallery: int

    @classmethod
    def by_cosine(cls, queries: Tensor, gallery: Tensor) -> "Search":
        """From unit vectors, one in each row."""

        def scores(rows: Tensor, hidden: Tensor | None) -> Tensor:
            cosines = (queries[rows] @ gallery.T).nan_to_num_(0)
            return cosines if hidden is None else cosines.masked_fill_(hidden, -torch.inf)

        return cls(scores, len(queries), len(gallery))

    def chunks(self) -> Iterator[Tensor]:
        """The indices of the queries, as many at a time as fit in memory."""
        yield from torch.arange(self.queries).split(max(1, SCORES_AT_ONCE // self.gallery))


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


def rank(search: Search, matches: Pairs, hidden: Pairs | None = None) -> Ranking:
    """Rank the gallery for each query. `matches` says which rows are right, and `hidden` which do not take part."""
    parts = []
    for rows in search.chunks():
        unseen = hidden(rows) if hidden else None
        scores = search.scores(rows, unseen)
        wanted = matches(rows) if unseen is None else matches(rows) & ~unseen
        row, place = _places(scores, wanted)
        found = torch.bincount(row, minlength=len(rows))
        nth = torch.arange(1, len(row) + 1) - (found.cumsum(0) - found)[row]
        precision = torch.bincount(row, nth.double() / (place + 1), len(rows)).double() / found
        first_match = torch.full((len(rows),), search.gallery).scatter_reduce(0, row, place, "amin")
        top = _top(scores)
        parts.append((first_match, precision, top, scores.gather(1, top)))
    return Ranking(*map(torch.cat, zip(*parts, strict=True)))


def best_scores(search: Search, hidden: Pairs) -> Tensor:
    """Each query's highest score among the rows that are not hidden."""
    return torch.cat([search.scores(rows, hidden(rows)).amax(dim=1) for rows in search.chunks()])


def equal(of_queries: Iterable[Hashable], of_gallery: Iterable[Hashable]) -> Pairs:
    """The pairs of a query and a gallery row whose values are equal."""
    codes: dict[Hashable, int] = {}
    left = torch.tensor([codes.setdefault(value, len(codes)) for value in of_queries], dtype=torch.int32)
    right = torch.tensor([codes.setdefault(value, len(codes)) for value in of_gallery], dtype=torch.int32)
    return lambda rows: left[rows, None] == right


def either(first: Pairs | None, second: Pairs) -> Pairs:
    """The union of two sets of pairs."""
    return second if first is None else lambda rows: first(rows) | second(rows)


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


def codes(values: Sequence[Hashable]) -> np.ndarray:
    """0, 1, 2 and so on, in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values])
