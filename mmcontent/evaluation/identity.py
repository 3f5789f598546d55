"""Identity retrieval: does a picture find its own instance, among pictures and among captions?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.errors import UserError
from mmcontent.evaluation.inputs import FORMAT, fill, read_usable, require_slot
from mmcontent.progress import warn
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.record import Record

TEMPLATE = "a photo of {}."
SCORES_AT_ONCE = 2**22
SHOWN = 5


class Ranking(NamedTuple):
    """For each query: the rank of its first match, from 0, its average precision, and the first results."""

    first_match: Tensor
    average_precision: Tensor
    top: Tensor


@dataclass
class IdentityTask:
    """Queries that each have a match in the gallery. One record for each picture of an instance."""

    queries: list[Record]
    gallery: list[Record]
    captions: dict[str, set[str]]  # each of the gallery's captions, and the instances it describes
    leave_one_out: bool
    template: str

    @classmethod
    def read(
        cls,
        queries: str | Path,
        gallery: str | Path | None,
        template: str = TEMPLATE,
        folders: str | None = None,
    ) -> "IdentityTask":
        require_slot(template)
        asked = read_usable(queries, folders, BY_INSTANCE)
        known = None if gallery is None else read_usable(gallery, folders, BY_INSTANCE)
        return cls.of(asked, known, template, str(queries))

    @classmethod
    def of(
        cls,
        queries: Sequence[Record],
        gallery: Sequence[Record] | None,
        template: str = TEMPLATE,
        name: str = "",
    ) -> "IdentityTask":
        captions, pictures = defaultdict(set), defaultdict(set)
        for record in queries if gallery is None else gallery:
            pictures[record.instance].add(record.image)
            if record.caption:
                captions[record.caption].add(record.instance)
        asked = _pictures(queries)
        matched = [query for query in asked if len(pictures[query.instance]) > (gallery is None)]
        if not matched and gallery is None:
            raise UserError(f"No instance in {name} has two images. Add an 'instance' column, or give a gallery.")
        if not matched:
            raise UserError(
                f"No instance of {name}, such as '{asked[0].instance}', is in the gallery. "
                "Use the same 'instance' ids in both."
            )
        if len(matched) < len(asked):
            warn(f"{len(asked) - len(matched)} of {len(asked)} queries have no match to find, and are left out.")
        if gallery and (shared := sum(query.image in pictures[query.instance] for query in matched)):
            warn(f"{shared} queries are in the gallery themselves, which flatters the result.")
        return cls(matched, _pictures(queries if gallery is None else gallery), captions, gallery is None, template)

    def evaluate(self, model: Model) -> dict[str, Any]:
        return self.evaluate_with_ranking(model)[0]

    def evaluate_with_ranking(self, model: Model) -> tuple[dict[str, Any], Ranking]:
        embeddings = model.embed_images([record.image for record in (*self.queries, *self.gallery)])
        queries, gallery = embeddings.split([len(self.queries), len(self.gallery)])
        ranking = self.rank(queries, gallery)
        metrics = {
            "recall@1": (ranking.first_match < 1).double().mean().item(),
            "recall@5": (ranking.first_match < 5).double().mean().item(),
            "map": ranking.average_precision.mean().item(),
        }
        if (text_accuracy := self._text_accuracy(model, queries)) is not None:
            metrics["text_acc1"] = text_accuracy
        counts = {"n": len(self.queries), "gallery": len(self.gallery)}
        return {
            "format": FORMAT,
            "task": "identity",
            **counts,
            "metrics": metrics | {"n": counts["n"]},
        }, ranking

    def rank(self, queries: Tensor, gallery: Tensor) -> Ranking:
        """Ties go to the earlier gallery row, so constant embeddings score as chance."""
        codes: dict[object, int] = {}
        query_owner, gallery_owner, query_file, gallery_file = (
            torch.tensor([codes.setdefault(getattr(record, field), len(codes)) for record in records])
            for field in ("instance", "image")
            for records in (self.queries, self.gallery)
        )
        parts = []
        for rows in torch.arange(len(queries)).split(max(1, SCORES_AT_ONCE // len(gallery))):
            itself = (query_file[rows, None] == gallery_file) & self.leave_one_out
            scores = (queries[rows] @ gallery.T).masked_fill(itself, -torch.inf)
            order = scores.argsort(dim=1, descending=True, stable=True)
            matches = ((query_owner[rows, None] == gallery_owner) & ~itself).gather(1, order)
            precision = matches.cumsum(dim=1).double() / torch.arange(1, len(gallery) + 1)
            average = (precision * matches).sum(dim=1) / matches.sum(dim=1)
            parts.append((matches.byte().argmax(dim=1), average, order[:, :SHOWN].clone()))
        return Ranking(*map(torch.cat, zip(*parts, strict=True)))

    def _text_accuracy(self, model: Model, queries: Tensor) -> float | None:
        """Over the queries whose instance has a caption. Any caption of that instance counts."""
        if not self.captions:
            return None
        texts = model.embed_texts([fill(self.template, caption) for caption in self.captions])
        size = max(1, SCORES_AT_ONCE // len(texts))
        best = torch.cat([(chunk @ texts.T).argmax(dim=1) for chunk in queries.split(size)]).tolist()
        owners = list(self.captions.values())
        described = set().union(*owners)
        hits = [q.instance in owners[i] for q, i in zip(self.queries, best, strict=True) if q.instance in described]
        return sum(hits) / len(hits) if hits else None


def _pictures(records: Sequence[Record]) -> list[Record]:
    return list({(record.image, record.instance): record for record in records}.values())
