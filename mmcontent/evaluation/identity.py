"""Identity retrieval: does a picture find its own instance, among pictures and among captions?"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Resampler
from mmcontent.evaluation.metrics import Metrics, as_result, in_table_order, mean_metrics
from mmcontent.evaluation.open_set import OpenSet
from mmcontent.evaluation.sentences import NAME_SLOT, SentenceTask, caption_hits
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.record import Record, split_role
from mmcontent.search.inputs import FORMAT, Data, name_of, read_usable, require_slot, warn_of_splits
from mmcontent.search.ranking import Pairs, Ranking, Search, best_scores, either, equal, rank
from mmcontent.search.scoring import Scorer
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn

TEMPLATE = "a photo of {}."
COSINE = "cosine"


class IdentityScores(NamedTuple):
    """One model's outcome. The ranking has a row for each query, and then for each unknown one."""

    metrics: Metrics
    ranking: Ranking
    open_set: OpenSet | None = None


@dataclass(frozen=True)
class IdentityTask:
    """Queries that search a gallery for their own instance. Make one with `read` or `of`.

    Attributes:
        queries: The queries that have a match to find, with one record for each picture of an instance.
        unknowns: Those that have none. They count in the open-set metrics alone.
        gallery: The pictures that are searched, likewise.
        gallery_records: The same with all their captions.
        leave_one_out: Whether the queries search each other.
        template: Wraps each caption of the gallery, or each id if it holds `{instance}`.
        sentences: The searches for photos by their own sentences, where they have any.
    """

    queries: list[Record]
    unknowns: list[Record]
    gallery: list[Record]
    gallery_records: list[Record]
    leave_one_out: bool
    template: str
    sentences: SentenceTask | None

    @classmethod
    def read(
        cls, queries: Data, gallery: Data | None, template: str = TEMPLATE, folders: str | None = None
    ) -> "IdentityTask":
        """Read the data. With no gallery, the queries search each other."""
        require_slot(template.replace(NAME_SLOT, "{}"))
        return cls.with_gallery(
            read_usable(queries, folders, BY_INSTANCE), gallery, template, folders, name_of(queries)
        )

    @classmethod
    def with_gallery(
        cls, queries: Sequence[Record], gallery: Data | None, template: str, folders: str | None, name: str
    ) -> "IdentityTask":
        """`read` for queries that have been read. With no gallery, the splits `query` and `gallery` are obeyed."""
        asked = [record for record in queries if split_role(record.split) == "query"]
        known = [record for record in queries if split_role(record.split) == "gallery"]
        if gallery is None and asked and known:
            info(f"The {len(asked)} rows of the split 'query' search the {len(known)} of the split 'gallery'.")
            return cls.of(asked, known, template, name)
        warn_of_splits(queries, name)
        if gallery is None:
            return cls.of(queries, None, template, name)
        known = read_usable(gallery, folders, BY_INSTANCE)
        warn_of_splits(known, name_of(gallery))
        return cls.of(queries, known, template, name)

    @classmethod
    def of(
        cls,
        queries: Sequence[Record],
        gallery: Sequence[Record] | None,
        template: str = TEMPLATE,
        name: str = "the queries",
    ) -> "IdentityTask":
        """From records. A picture of the query's own `group` is no match, and takes no part in its search."""
        known = list(queries if gallery is None else gallery)
        occasions = defaultdict(set)
        for record in known:
            occasions[record.instance].add(_occasion(record, gallery is None, "gallery"))
        matched: list[Record] = []
        unknowns: list[Record] = []
        for query in _pictures(queries):
            found = occasions[query.instance]
            has_match = len(found) > (_occasion(query, gallery is None, "query") in found)
            (matched if has_match else unknowns).append(query)
        if not matched:
            raise UserError(_why_nothing_matches(unknowns, known, gallery is None, name))
        if unknowns:
            total = len(matched) + len(unknowns)
            warn(f"{len(unknowns)} of {total} queries have no match to find, and count only as unknown objects.")
        listed = {(record.image, record.instance) for record in gallery or ()}
        if shared := sum((query.image, query.instance) in listed and not query.group for query in matched):
            warn(f"{shared} queries are in the gallery themselves, which flatters the result.")
        sentences = SentenceTask.of(queries, known)
        return cls(matched, unknowns, _pictures(known), known, gallery is None, template, sentences)

    def evaluate(self, model: Model, scoring: str = COSINE) -> dict[str, Any]:
        """Score a model, and return the result as it is written to JSON."""
        return self.result(self.score(model, scoring))

    def result(self, scores: IdentityScores) -> dict[str, Any]:
        """The scores as they are written to JSON."""
        counts = {"n": len(self.queries), "gallery": len(self.gallery), "unknown": len(self.unknowns)}
        return {"format": FORMAT, "task": "identity", **counts, **as_result(scores.metrics, len(self.queries))}

    def score(
        self, model: Model, scoring: str = COSINE, *, brief: bool = False, variants: Sequence[Record] = ()
    ) -> IdentityScores:
        """Every metric that the data and the model allow.

        Args:
            model: The model. One without a text tower gets no metric that needs text.
            scoring: How pictures are scored against the gallery: one of `SCORINGS`.
            brief: Give only recall, mAP and caption accuracy, with no intervals.
            variants: Of the gallery's pictures. Any scoring but the cosine uses their means.
        """
        model = model.remembering()
        search = self._search(model, scoring, variants)
        ranking = rank(search, self._equal("instance"), self._hidden())
        outcomes = self._outcomes(ranking)
        if model.has_text:
            outcomes["text_acc1"] = caption_hits(model, self.queries, self.gallery_records, self.template)
        resampler = Resampler([query.instance for query in self.queries], intervals=not brief)
        if brief:
            return IdentityScores(mean_metrics(resampler, outcomes), ranking)
        for name, hidden in self._narrower_searches().items():
            narrower = self._outcomes(rank(search, self._equal("instance"), hidden))
            outcomes |= {f"{name}/{key}": narrower[key] for key in ("recall@1", "map")}
        if model.has_text and self.sentences and self.sentences.uses_ids:
            by_name = TEMPLATE.replace("{}", NAME_SLOT)
            outcomes["name_acc1"] = caption_hits(model, self.queries, self.gallery_records, by_name)
        metrics = mean_metrics(resampler, outcomes)
        if model.has_text and self.sentences:
            metrics |= self.sentences.metrics(model)
        open_set = self._open_set(search, ranking)
        return IdentityScores(in_table_order(metrics | (open_set.metrics() if open_set else {})), ranking, open_set)

    def rank(self, queries: Tensor, gallery: Tensor) -> Ranking:
        """Rank by cosine, given the embeddings of `queries` and `gallery`."""
        return rank(Search.by_cosine(queries, gallery), self._equal("instance"), self._hidden())

    @property
    def all_queries(self) -> list[Record]:
        """The queries, and then the unknown ones."""
        return [*self.queries, *self.unknowns]

    def _search(self, model: Model, scoring: str, variants: Sequence[Record]) -> Search:
        template = TEMPLATE if NAME_SLOT in self.template else self.template
        scorer = Scorer.from_records(model, self.gallery_records, scoring, template, variants)
        described = scorer.describe([query.image for query in self.all_queries])
        return Search(lambda rows, hidden: scorer.scores(described[rows], hidden), len(described), len(self.gallery))

    def _outcomes(self, ranking: Ranking) -> dict[str, np.ndarray]:
        """For each query. They are NaN where no match was visible."""
        precision = ranking.average_precision[: len(self.queries)].numpy()
        places = ranking.first_match[: len(self.queries)].numpy()
        recalls = {f"recall@{depth}": np.where(np.isnan(precision), np.nan, places < depth) for depth in (1, 5)}
        return recalls | {"map": precision}

    def _narrower_searches(self) -> dict[str, Pairs]:
        """What to hide for a search within the query's class, and for one across domains, where those are given."""
        searches = {}
        if self._varies("label"):
            same_class = self._equal("label")
            searches["within_class"] = either(self._hidden(), lambda rows: ~same_class(rows))
        if self._varies("domain"):
            searches["across_domains"] = either(self._hidden(), self._equal("domain"))
        return searches

    def _open_set(self, search: Search, ranking: Ranking) -> OpenSet | None:
        """With no unknown queries, each query plays one, with its own instance hidden."""
        if len({record.instance for record in self.gallery}) < 2 and not self.unknowns:
            return None
        count = len(self.queries)
        best = ranking.top_scores[:, 0]
        unknown = (
            best[count:] if self.unknowns else best_scores(search, either(self._hidden(), self._equal("instance")))
        )
        instances = [query.instance for query in (*self.queries, *(self.unknowns or self.queries))]
        return OpenSet(best[:count].numpy(), ranking.first_match[:count].numpy() == 0, unknown.numpy(), instances)

    def _hidden(self) -> Pairs | None:
        """What a query never sees: itself if the queries search each other, and its instance within its group."""
        hidden = self._equal("image") if self.leave_one_out else None
        if not any(record.group for record in self.gallery):
            return hidden
        of_queries = [(query.instance, query.group or "") for query in self.all_queries]
        return either(hidden, equal(of_queries, [(record.instance, record.group) for record in self.gallery]))

    def _equal(self, field: str) -> Pairs:
        of_queries = [getattr(record, field) for record in self.all_queries]
        return equal(of_queries, [getattr(record, field) for record in self.gallery])

    def _varies(self, field: str) -> bool:
        values = {getattr(record, field) for record in (*self.queries, *self.gallery)}
        return len(values) > 1 and None not in values


def _pictures(records: Sequence[Record]) -> list[Record]:
    return list({(record.image, record.instance): record for record in records}.values())


def _occasion(record: Record, leave_one_out: bool, side: str) -> Hashable:
    """Two pictures of an instance match unless this is equal for both."""
    return ("group", record.group) if record.group else record.image if leave_one_out else side


def _why_nothing_matches(queries: Sequence[Record], gallery: Sequence[Record], leave_one_out: bool, name: str) -> str:
    if any(query.group for query in queries) and {one.instance for one in queries} & {one.instance for one in gallery}:
        return f"No instance of {name} has a picture outside its own group. Add photos, or drop the 'group' column."
    if leave_one_out:
        return f"No instance in {name} has two images. Add an 'instance' column, or give a gallery."
    example = queries[0].instance
    return f"No instance of {name}, such as '{example}', is in the gallery. Use the same 'instance' ids in both."
