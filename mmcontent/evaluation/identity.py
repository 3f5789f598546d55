"""Identity retrieval: does a picture find its own instance, among pictures and among captions?"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.evaluation.captions import NAME_SLOT, CaptionTask, SentenceTask
from mmcontent.evaluation.inputs import HELD_OUT, Data, gallery_rows, held_out_rows, name_of, require_slot, rows_of
from mmcontent.evaluation.metrics import LABELS, Metrics, Resampler, as_result, mean_metrics
from mmcontent.evaluation.open_set import OpenSet
from mmcontent.evaluation.overlap import copy_groups
from mmcontent.evaluation.ranking import Ranking, rank, rank_by_cosine
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.labels import with_gallery_ids
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import usable
from mmcontent.search.descriptors import Descriptors, describe_images
from mmcontent.search.scoring import TEMPLATE, PairMask, Scorer, equal
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn

COSINE = "cosine"


class IdentityScores(NamedTuple):
    """One model's outcome. The ranking has a row for each query, and then for each unknown one."""

    metrics: Metrics
    ranking: Ranking
    scoring: str
    open_set: OpenSet | None = None


@dataclass(frozen=True)
class IdentityTask:
    """Queries that search a gallery for their own instance. Make one with `read`, or from records.

    Attributes:
        queries: The queries that have a match to find, with one record for each picture of an instance.
        unknowns: Those that have none. They count in the open-set metrics alone.
        gallery: The pictures that are searched, likewise.
        gallery_records: The gallery's records, one for each caption.
        leave_one_out: Whether the queries search each other.
        captions: The search among the gallery's captions.
        sentences: The searches for photos by their own sentences, where they have any.
        trained: The instances that a model under test was trained on.
        copies: How many queries were left out as copies.
    """

    queries: list[Record]
    unknowns: list[Record]
    gallery: list[Record]
    gallery_records: list[Record]
    leave_one_out: bool
    captions: CaptionTask
    sentences: SentenceTask | None
    trained: Collection[str] = frozenset()
    copies: int = 0

    @classmethod
    def read(
        cls, queries: Data, gallery: Data | None, template: str = TEMPLATE, folders: str | None = None
    ) -> "IdentityTask":
        """Read the data. With no gallery, the queries search each other."""
        require_slot(template.replace(NAME_SLOT, "{}"))
        rows = read_records(queries, folders, BY_INSTANCE)
        name = name_of(queries)
        asked = usable(held_out_rows(rows, name))
        return cls.without_copies(asked, choose_gallery(asked, rows, gallery, folders), template, name)

    @classmethod
    def without_copies(
        cls, queries: Sequence[Record], gallery: Sequence[Record] | None, template: str, name: str
    ) -> "IdentityTask":
        """`of`, without the queries that are copies of a gallery picture of their instance, or of an earlier query."""
        queries = with_gallery_ids(queries, {record.instance for record in gallery or ()})
        originals, copies = _sort_out_copies(queries, gallery or [])
        if not originals:
            raise UserError(
                f"Every query of {name} is a copy of a gallery picture, so there is nothing to test. Give other photos "
                "of these objects, or leave out the gallery to match each photo against the others."
            )
        if copies:
            warn(
                f"{len(copies)} queries of {name} are copies of {'gallery pictures' if gallery else 'other queries'}, "
                f"and are not scored. The first is {copies[0].image.name}."
            )
        return replace(cls.of(originals, gallery, template, name), copies=len(copies))

    @classmethod
    def of(
        cls,
        queries: Sequence[Record],
        gallery: Sequence[Record] | None,
        template: str = TEMPLATE,
        name: str = "the queries",
    ) -> "IdentityTask":
        """From records as they are. A picture of the query's own `group` is no match, and is hidden from it."""
        known = [record for record in (queries if gallery is None else gallery) if not record.unknown]
        occasions = defaultdict(set)
        for record in known:
            occasions[record.instance].add(_occasion(record, gallery is None, "gallery"))
        matched: list[Record] = []
        unknowns: list[Record] = []
        for query in _pictures(queries):
            found = occasions[query.instance]
            has_match = not query.unknown and len(found) > (_occasion(query, gallery is None, "query") in found)
            (matched if has_match else unknowns).append(query)
        if not matched:
            raise UserError(_why_nothing_matches(unknowns, known, gallery is None, name))
        if unmatched := sum(not query.unknown for query in unknowns):
            total = len(matched) + len(unknowns)
            warn(f"{unmatched} of {total} queries have no match to find, and count only as unknown objects.")
        captions = CaptionTask.of(known, template)
        sentences = SentenceTask.of([query for query in queries if not query.unknown], known)
        return cls(matched, unknowns, _pictures(known), known, gallery is None, captions, sentences)

    @property
    def all_queries(self) -> list[Record]:
        """The queries, and then the unknown ones."""
        return [*self.queries, *self.unknowns]

    def without(self, images: Collection[Path]) -> "IdentityTask":
        """The task without the queries from these files. Where the queries search each other, they are still found."""
        photos = self.sentences.photos if self.sentences else []
        return replace(
            self,
            queries=[one for one in self.queries if one.image not in images],
            unknowns=[one for one in self.unknowns if one.image not in images],
            sentences=SentenceTask.of([one for one in photos if one.image not in images], self.gallery_records),
        )

    def evaluate(self, model: Model, scoring: str = COSINE) -> dict[str, Any]:
        """Score a model, and return the result as it is written to JSON."""
        return self.result(self.score(model, scoring))

    def result(self, scores: IdentityScores) -> dict[str, Any]:
        """The scores as they are written to JSON."""
        return as_result("identity", scores.metrics, len(self.queries)) | {
            "gallery": len(self.gallery),
            "unknown": len(self.unknowns),
            "copies": self.copies,
            "scoring": scores.scoring,
            "prompts": self.captions.prompts.texts if "text_acc1" in scores.metrics else [],
        }

    def score(
        self, model: Model, scoring: str = COSINE, *, brief: bool = False, variants: Sequence[Record] = ()
    ) -> IdentityScores:
        """Every metric that the data and the model allow.

        Args:
            model: The model. One without a text tower gets no metric that needs text.
            scoring: How pictures are scored against the gallery: one of `SCORINGS`. Beside any other than the cosine,
                top-1 and mAP are also given by plain cosine.
            brief: Give only recall, mAP and caption accuracy, with no intervals.
            variants: Of the gallery's pictures. Any scoring but the cosine uses their means.
        """
        model = model.remembering()
        template = TEMPLATE if NAME_SLOT in self.captions.template else self.captions.template
        scorer = Scorer.from_records(model, self.gallery_records, scoring, template, variants)
        described = describe_images(model, [query.picture for query in self.all_queries], scorer.uses_patches)
        embeddings = described.embeddings[: len(self.queries)]

        matches = self._equal("instance")
        ranking = rank(scorer, described, matches, self._hidden())
        outcomes = self._outcomes(ranking)
        if model.has_text:
            outcomes["text_acc1"] = self.captions.hits(model, self.queries, embeddings)
        resampler = Resampler([query.instance for query in self.queries], intervals=not brief)
        if brief:
            return IdentityScores(mean_metrics(resampler, outcomes), ranking, scoring)

        others = {name: rank(scorer, described, matches, hidden) for name, hidden in self._narrower().items()}
        if scoring != COSINE:
            others[COSINE] = self.rank(described.embeddings, scorer.gallery.embeddings)
        for name, other in others.items():
            outcomes |= {f"{name}/{key}": self._outcomes(other)[key] for key in ("recall@1", "map")}
        if model.has_text and self.sentences and self.sentences.uses_ids:
            names = CaptionTask.of(self.gallery, TEMPLATE.replace("{}", NAME_SLOT))
            outcomes["name_acc1"] = names.hits(model, self.queries, embeddings)
        metrics = mean_metrics(resampler, outcomes)
        if model.has_text and self.sentences:
            metrics |= self.sentences.metrics(model)
        if self.unknowns:  # with no threshold, each of them gets a wrong name
            everyone = Resampler([query.instance for query in self.all_queries])
            metrics |= mean_metrics(everyone, {"open_set/recall@1": ranking.first_match.numpy() == 0})
        if open_set := self._open_set(scorer, described, ranking):
            metrics |= open_set.metrics()
        return IdentityScores({key: metrics[key] for key in LABELS if key in metrics}, ranking, scoring, open_set)

    def rank(self, queries: Tensor, gallery: Tensor) -> Ranking:
        """Rank by cosine, given the embeddings of the queries and of `gallery`."""
        return rank_by_cosine(queries, gallery, self._equal("instance"), self._hidden())

    def _outcomes(self, ranking: Ranking) -> dict[str, np.ndarray]:
        """For each query. They are NaN where no match was visible."""
        precision = ranking.average_precision[: len(self.queries)].numpy()
        places = ranking.first_match[: len(self.queries)].numpy()
        recalls = {f"recall@{depth}": np.where(np.isnan(precision), np.nan, places < depth) for depth in (1, 5)}
        return recalls | {"map": precision}

    def _narrower(self) -> dict[str, PairMask]:
        """What to hide for a search within the query's class, and for one across domains, where those are given."""
        searches = {}
        if self._varies("label"):
            same_class = self._equal("label")
            searches["within_class"] = _either(self._hidden(), lambda rows: ~same_class(rows))
        if self._varies("domain"):
            searches["across_domains"] = _either(self._hidden(), self._equal("domain"))
        return searches

    def _open_set(self, scorer: Scorer, queries: Descriptors, ranking: Ranking) -> OpenSet | None:
        """With no unknown queries, known ones stand in for them, each with its own instance hidden.

        Those of `trained` instances cannot: training pushes them away from all other instances, so they are easier
        to reject than a truly unknown object.
        """
        count = len(self.queries)
        best = ranking.top_scores[:, 0]
        if self.unknowns:
            unknowns, scores = self.unknowns, best[count:]
        else:
            rows = [row for row, query in enumerate(self.queries) if query.instance not in self.trained]
            if not rows or len({record.instance for record in self.gallery}) < 2:
                return None
            unknowns = [self.queries[row] for row in rows]
            scores = scorer.best(queries, 1, _either(self._hidden(), self._equal("instance"))).scores[rows, 0]
        instances = [query.instance for query in (*self.queries, *unknowns)]
        return OpenSet(best[:count].numpy(), ranking.first_match[:count].numpy() == 0, scores.numpy(), instances)

    def _hidden(self) -> PairMask | None:
        """What a query never sees: its own photo if the queries search each other, and its instance in its group."""
        hidden = self._equal("image") if self.leave_one_out else None
        if not any(record.group for record in self.gallery):
            return hidden
        of_queries = [(query.instance, query.group or "") for query in self.all_queries]
        return _either(hidden, equal(of_queries, [(record.instance, record.group) for record in self.gallery]))

    def _equal(self, field: str) -> PairMask:
        of_queries = [getattr(record, field) for record in self.all_queries]
        return equal(of_queries, [getattr(record, field) for record in self.gallery])

    def _varies(self, field: str) -> bool:
        values = {getattr(record, field) for record in (*self.queries, *self.gallery)}
        return len(values) > 1 and None not in values


def _sort_out_copies(queries: Sequence[Record], gallery: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """The original queries, and the copies. With an empty gallery, the first of a picture's copies is its original."""
    records = [*gallery, *queries]
    keys = [(group, record.instance) for group, record in zip(copy_groups(records), records, strict=True)]
    in_gallery = set(keys[: len(gallery)])
    first: dict[Hashable, Hashable] = {}
    originals: list[Record] = []
    copies: list[Record] = []
    for key, query in zip(keys[len(gallery) :], queries, strict=True):
        is_copy = key in in_gallery if gallery else first.setdefault(key, query.picture) != query.picture
        (copies if is_copy else originals).append(query)
    return originals, _pictures(copies)


def choose_gallery(
    queries: Sequence[Record], rows: Sequence[Record], named: Data | None, folders: str | None = None
) -> list[Record] | None:
    """What queries that were chosen among the `rows` of some data search, or None if they search each other.

    That is the `named` gallery; or else the rows of the split `gallery`; or else the training rows, if more of the
    queries have a match there than among each other.
    """
    if named is not None:
        return usable(gallery_rows(read_records(named, folders, BY_INSTANCE), name_of(named)))
    if not any(rows_of(queries, role) for role in HELD_OUT):
        return None
    if listed := rows_of(rows, "gallery"):
        return usable(listed)
    trained = [record for record in rows_of(rows, "train") if record.source is None]
    in_training, among_queries = count_matches(queries, trained)
    if in_training <= among_queries:
        return None
    info(f"The queries search the {len(trained):,} training rows, since some have no match among the other queries.")
    return usable(trained)


def count_matches(queries: Sequence[Record], gallery: Sequence[Record]) -> tuple[int, int]:
    """How many queries have a picture of their instance in the gallery, and how many among the other queries."""
    known = {record.instance for record in gallery}
    photos = Counter(instance for instance, _ in {(record.instance, record.image) for record in queries})
    return sum(photos[instance] for instance in known), sum(count for count in photos.values() if count > 1)


def _either(first: PairMask | None, second: PairMask) -> PairMask:
    return second if first is None else lambda rows: first(rows) | second(rows)


def _pictures(records: Sequence[Record]) -> list[Record]:
    return list({(record.picture, record.instance): record for record in records}.values())


def _occasion(record: Record, leave_one_out: bool, side: str) -> Hashable:
    """Two pictures of an instance match unless this is equal for both."""
    return ("group", record.group) if record.group else record.image if leave_one_out else side


def _why_nothing_matches(queries: Sequence[Record], gallery: Sequence[Record], leave_one_out: bool, name: str) -> str:
    if any(query.group for query in queries) and {one.instance for one in queries} & {one.instance for one in gallery}:
        return f"No instance of {name} has a picture outside its own group. Add photos, or drop the 'group' column."
    if leave_one_out:
        return f"No instance in {name} has two different images. Add an 'instance' column, or give a gallery."
    example = queries[0].instance
    return f"No instance of {name}, such as '{example}', is in the gallery. Use the same 'instance' ids in both."
