"""A gallery: embedded pictures with their labels, searched by picture, by words or by both."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.inputs import as_images
from mmcontent.encoders.model import Model
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.search.calibration import Calibration, Rejection, choose_examples, conformal_threshold
from mmcontent.search.inputs import fill, read_usable
from mmcontent.search.matches import Match, list_matches
from mmcontent.search.scoring import TEMPLATE, Descriptors, Scorer, compose_query, require_scoring
from mmcontent.search.storage import is_gallery
from mmcontent.search.store import GalleryStore
from mmcontent.search.subspaces import Subspace
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn


class Gallery(GalleryStore):
    """Known pictures to search. Start with `Gallery(model)` and `add`, or with `Gallery.open`.

    Attributes:
        model: What embeds the pictures and the queries.
        rows: Each picture's manifest columns, and the `digest` of its file.
        embeddings: Each picture's unit vector, [rows, d].
        projections: Subspaces that the embeddings were projected onto (true) or away from. Queries follow suit.
        holds: The richest scoring for which `add` computes what it needs. The default is "full", but "cosine" for
            a gallery that was made from embeddings or stored in format 1. Raise it, and `add` fills in the rest.
        calibration: The threshold that `calibrate` set. It is saved with the gallery.
    """

    _scorer: Scorer | None = None
    _scorer_key: tuple[str, list[str]] | None = None

    @classmethod
    def of(cls, source: Any, model: Model, folders: str | None = None, *, holds: str = "full") -> Self:
        """The gallery in a file that `save` wrote, or else a new one of any data."""
        if is_gallery(source):
            return cls.open(source, model)
        gallery = cls(model, holds=holds)
        gallery.add(source, folders)
        return gallery

    def search(
        self,
        *,
        image: Any = None,
        text: str | Sequence[str] | None = None,
        top: int = 5,
        threshold: float = -math.inf,
        scoring: str = "cosine",
    ) -> list[Match]:
        """The best instances for one query, best first. None at all means "not in the gallery".

        Args:
            image: A path, a PIL image, bytes, an open file or an array.
            text: Words. With an image as well, they say where or how that object is wanted, such as "on a shelf",
                and the results are pictures, so an instance may come several times.
            top: The most results.
            threshold: What a score must exceed. Get one from `threshold`, with the same scoring.
            scoring: "cosine", "fused" or "full", for a query that is an image alone. Others get the cosine.

        Returns:
            Matches. For a list of images or of texts, what `search_batch` returns.
        """
        is_batch = isinstance(image, list | tuple) or isinstance(text, list | tuple) or getattr(image, "ndim", 0) == 4
        results: Any = self.search_batch(images=image, texts=text, top=top, threshold=threshold, scoring=scoring)
        return results if is_batch or len(results) > 1 else results[0]

    def search_batch(
        self,
        *,
        images: Any = None,
        texts: str | Iterable[str] | None = None,
        embeddings: Any = None,
        top: int = 5,
        threshold: float = -math.inf,
        scoring: str = "cosine",
    ) -> list[list[Match]]:
        """`search` for any number of queries, in bounded memory.

        Args:
            images: The pictures. With `texts` too, give a text for each, or one image or one text for all.
            embeddings: In place of those, what `embed` gives, [n, d]. They have no patches to re-rank by.
        """
        if not self.rows or (embeddings is None) == (images is None and texts is None):
            raise UserError("A search needs a gallery with images in it, and an image, a text or both.")
        if top < 1:
            raise UserError(f"top={top} asks for no results. Give 1 or more.")
        require_scoring(scoring)
        scorer = self.scorer(scoring if texts is None else "cosine")
        words = [texts] if isinstance(texts, str) else list(texts or ())
        if embeddings is not None:
            queries = Descriptors(self._checked(embeddings))
        elif texts is None:
            queries = self.describe(as_images(images), scorer)
        elif images is None:
            queries = Descriptors(self.embed(texts=words))
        else:
            queries = Descriptors(self._compose(as_images(images), words))
        found = scorer.best(queries, top, distinct=images is None or texts is None)
        return list_matches(found, queries.embeddings, self.embeddings, self.rows, threshold)

    def embed(self, *, images: Any = (), texts: Iterable[str] = ()) -> Tensor:
        """Queries in the gallery's space, [images + texts, d]: the images, then the texts."""
        pictures = as_images(images)
        words = list(texts)
        if not self.model.encoder.text.space:  # "a photo of" would itself be a style
            words = [fill(TEMPLATE, text) for text in words]
        parts = []
        if pictures or not words:
            parts.append(self.model.embed_images(pictures))
        if words:
            parts.append(self.model.embed_texts(words))
        return self._project(torch.cat(parts))

    def threshold(
        self, false_accept: float, *, text: bool = False, examples: Any = None, scoring: str = "cosine"
    ) -> float:
        """The score that an absent object exceeds with at most that chance, by split conformal calibration.

        Each example searches the gallery with its own instance hidden. The promise holds for queries like the
        examples.

        Args:
            false_accept: The chance, such as 0.05.
            text: Whether the queries will be words, and the examples are therefore captions.
            examples: Labelled data like the queries. By default, the gallery's own pictures or captions.
            scoring: That of the searches.
        """
        rows = self.rows
        if examples is not None:
            records = read_usable(examples, None, BY_INSTANCE)
            rows = [record.columns() | {"image": str(record.image)} for record in records]
            if not {row["instance"] for row in rows} & {row["instance"] for row in self.rows}:
                warn(f"No instance id of {examples} is in the gallery, so all its images are taken for absent objects.")
        column = "caption" if text else "image"
        chosen = choose_examples(rows, column, false_accept)
        rows = [rows[index] for index in chosen]
        scorer = self.scorer("cosine" if text else scoring)
        if text:
            queries = Descriptors(self.embed(texts=[row["caption"] for row in rows]))
        elif examples is None:
            queries = self.descriptors[chosen]
        else:
            queries = self.describe([Path(row["image"]) for row in rows], scorer)
        return conformal_threshold(scorer, self.rows, rows, queries, column, false_accept)

    def calibrate(
        self,
        false_accept: float | None = None,
        *,
        examples: Any = None,
        threshold: float | None = None,
        scoring: str = "full",
    ) -> float:
        """Set and return the threshold that is saved with the gallery: for a false-accept rate, or as a number."""
        Rejection(threshold, false_accept, examples).require_set()
        if threshold is None:
            threshold = self.threshold(false_accept or 0, examples=examples, scoring=scoring)
        self.calibration = Calibration(threshold, scoring, false_accept, self.scorer(scoring).evidence, len(self.rows))
        return threshold

    def stored_threshold(self, scoring: str = "full") -> float | None:
        """What `calibrate` set, if anything. It is refused for scores on another scale."""
        return self.calibration.threshold_for(scoring, self.scorer(scoring)) if self.calibration else None

    def projected(self, subspace: Subspace, *, onto: bool = False) -> Self:
        """A copy with the subspace taken out of the embeddings, or with only that left. It scores by cosine."""
        if onto and len(subspace.basis) == 1:
            warn("The property spans one direction, so only which side of it each image lies on is left.")
        embeddings = subspace.onto(self.embeddings) if onto else subspace.away(self.embeddings)
        projections = [*self.projections, (subspace, onto)]
        return replace(self, embeddings=embeddings, projections=projections, holds="cosine", calibration=None)

    def scorer(self, scoring: str) -> Scorer:
        """What scores queries against this gallery. It is kept until the gallery changes."""
        require_scoring(scoring)
        if not self.rows:
            raise UserError("The gallery is empty. Add pictures with `mmcontent embed`.")
        if not self._is_content_space():
            scoring = "cosine"
        instances = [row["instance"] for row in self.rows]
        key = (scoring, instances)
        if self._scorer is None or self._scorer_key != key or self._scorer.gallery is not self.descriptors:
            self._scorer = Scorer(self.model, self.descriptors, instances, scoring)
            self._scorer_key = key
        return self._scorer

    def describe(self, images: Sequence[Any], scorer: Scorer) -> Descriptors:
        """Query images in the gallery's space, with what the scorer needs of them."""
        queries = scorer.describe(images)
        return replace(queries, embeddings=self._project(queries.embeddings))

    def _compose(self, images: Sequence[Any], texts: Sequence[str]) -> Tensor:
        if len(images) != len(texts) and 1 not in (len(images), len(texts)):
            raise UserError(
                f"There are {len(images)} images and {len(texts)} texts. Give a text for each, or just one."
            )
        return self._project(compose_query(self.model, self.model.embed_images(images), texts, self.embeddings))

    def _checked(self, embeddings: Any) -> Tensor:
        queries = torch.as_tensor(embeddings).detach().to("cpu", torch.float32)
        if queries.shape[1:] != self.embeddings.shape[1:]:
            raise UserError(f"The embeddings are {list(queries.shape)}. Give [n, {self.embeddings.shape[1]}].")
        is_unit = torch.allclose(queries.norm(dim=1), torch.ones(()), atol=1e-4)
        return queries if is_unit else normalize(queries, dim=1)
