"""Identity retrieval: does a picture find its own instance, among pictures and among captions?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure, Resampler
from mmcontent.evaluation.inputs import FORMAT, fill, read_usable, require_slot
from mmcontent.evaluation.ranking import SCORES_AT_ONCE, Pairs, Ranking, equal, rank
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn

TEMPLATE = "a photo of {}."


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
        queries, gallery = self._embed(model)
        ranking = self.rank(queries, gallery)
        metrics = {
            "recall@1": (ranking.first_match < 1).double().mean().item(),
            "recall@5": (ranking.first_match < 5).double().mean().item(),
            "map": ranking.average_precision.mean().item(),
        }
        if not np.isnan(hits := self._text_hits(model, queries)).all():
            metrics["text_acc1"] = float(np.nanmean(hits))
        counts = {"n": len(self.queries), "gallery": len(self.gallery)}
        return {
            "format": FORMAT,
            "task": "identity",
            **counts,
            "metrics": metrics | {"n": counts["n"]},
        }, ranking

    def figures(self, model: Model) -> dict[str, Figure]:
        """Also with the gallery cut down to the query's class, and to the other domains, where those are given."""
        queries, gallery = self._embed(model)
        resampler, figures = Resampler([query.instance for query in self.queries]), {}
        searches: dict[str, Pairs | None] = {"": None}
        if self._varies("label"):
            same_class = self._equal("label")
            searches["within_class"] = lambda rows: ~same_class(rows)
        if self._varies("domain"):
            searches["across_domains"] = self._equal("domain")
        for name, hidden in searches.items():
            ranking = self.rank(queries, gallery, hidden)
            precision, places = ranking.average_precision.numpy(), ranking.first_match.numpy()
            metrics = {"recall@1": ("top-1", places < 1), "recall@5": ("top-5", places < 5), "map": ("mAP", precision)}
            for key, (label, values) in metrics.items():
                if not np.isnan(precision).all() and not (name and key == "recall@5"):
                    estimate = resampler.mean(np.where(np.isnan(precision), np.nan, values))
                    words = f"image → image {name.replace('_', ' ')}".strip()
                    figures[f"{name}/{key}".lstrip("/")] = Figure(f"{words}, {label}", estimate)
        if not np.isnan(hits := self._text_hits(model, queries)).all():
            figures["text_acc1"] = Figure("image → caption, top-1", resampler.mean(hits))
        return figures

    def rank(self, queries: Tensor, gallery: Tensor, hidden: Pairs | None = None) -> Ranking:
        hides = [one for one in (hidden, self._equal("image") if self.leave_one_out else None) if one]

        def unseen(rows: Tensor) -> Tensor:
            return torch.stack([hide(rows) for hide in hides]).any(dim=0)

        return rank(queries, gallery, self._equal("instance"), unseen if hides else None)

    def _embed(self, model: Model) -> Sequence[Tensor]:
        embeddings = model.embed_images([record.image for record in (*self.queries, *self.gallery)])
        return embeddings.split([len(self.queries), len(self.gallery)])

    def _equal(self, field: str) -> Pairs:
        return equal(*([getattr(record, field) for record in records] for records in (self.queries, self.gallery)))

    def _varies(self, field: str) -> bool:
        values = {getattr(record, field) for record in (*self.queries, *self.gallery)}
        return len(values) > 1 and None not in values

    def _text_hits(self, model: Model, queries: Tensor) -> np.ndarray:
        """Any caption of the query's instance counts. NaN where it has none."""
        if not self.captions:
            return np.full(len(queries), np.nan)
        texts = model.embed_texts([fill(self.template, caption) for caption in self.captions])
        size = max(1, SCORES_AT_ONCE // len(texts))
        best = torch.cat([(chunk @ texts.T).argmax(dim=1) for chunk in queries.split(size)]).tolist()
        owners = list(self.captions.values())
        described = set().union(*owners)
        pairs = zip((query.instance for query in self.queries), best, strict=True)
        return np.array([float(one in owners[at]) if one in described else np.nan for one, at in pairs])


def _pictures(records: Sequence[Record]) -> list[Record]:
    return list({(record.image, record.instance): record for record in records}.values())
