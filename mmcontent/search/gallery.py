"""A gallery: embedded pictures with their labels, searched by picture, by words or by both."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.inputs import as_images
from mmcontent.encoders.model import Model
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.lazy import Crop
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.spec import input_paths
from mmcontent.search import storage
from mmcontent.search.calibration import (
    Calibration,
    check_options,
    choose_unknowns,
    conformal_threshold,
    object_of,
    read_examples,
)
from mmcontent.search.descriptors import Descriptors, describe_images, fill
from mmcontent.search.matches import Match, list_matches
from mmcontent.search.scoring import DEFAULT_SCORING, SCORINGS, TEMPLATE, Scorer, compose_query, equal, require_scoring
from mmcontent.search.storage import Row
from mmcontent.search.subspaces import Subspace
from mmcontent.search.updates import merge_rows, rows_without, update_captions, update_pictures, update_variants
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info, warn
from mmcontent.utils.outputs import output_file


class Gallery:
    """Known pictures to search. Start with `Gallery(model)` and `add`, or with `Gallery.open`.

    Attributes:
        model: What embeds the pictures and the queries.
        rows: Each picture's manifest columns, and the `digest` of its contents.
        projections: Subspaces that the embeddings were projected onto (true) or away from. Queries are projected too.
        holds: The richest scoring for which `add` computes what it needs: "full", or "cosine" for a gallery that was
            made from embeddings. Raise it, and `add` fills in the rest.
        calibration: The threshold that `calibrate` set. It is saved with the gallery.
        find_calibration: The same for `identify --find`, whose scores are on another scale.
    """

    def __init__(
        self,
        model: Model,
        rows: Iterable[Row] = (),
        embeddings: Tensor | None = None,
        projections: Iterable[tuple[Subspace, bool]] = (),
        *,
        holds: str | None = None,
    ) -> None:
        self.model = model
        self.rows = list(rows)
        self.descriptors = Descriptors(torch.zeros(0) if embeddings is None else embeddings)
        self.projections = list(projections)
        self.holds = holds or ("cosine" if self.rows else "full")
        require_scoring(self.holds)
        self.calibration: Calibration | None = None
        self.find_calibration: Calibration | None = None
        self._is_threshold_stale = False
        self._scorers: dict[str, tuple[list[str], Scorer]] = {}
        self._file_states: dict[Path, storage.FileState] = {}  # of the files that it was read from or written to

    @property
    def embeddings(self) -> Tensor:
        """Each picture's unit vector, [rows, d]."""
        return self.descriptors.embeddings

    @classmethod
    def of(cls, source: Any, model: Model, folders: str | None = None, *, holds: str = "full") -> Self:
        """The gallery in a file that `save` wrote, or else a new one of any data."""
        if storage.is_gallery(source):
            return cls.open(source, model)
        gallery = cls(model, holds=holds)
        gallery.add(source, folders)
        return gallery

    @classmethod
    def open(cls, path: str | Path, model: Model) -> Self:
        """Read what `save` wrote. A model other than the one that made it is refused."""
        path = Path(path)
        state = storage.file_state(path)
        rows, descriptors, metadata = contents = storage.read_gallery(path)
        gallery = cls(model, rows, holds=metadata.get("holds") or descriptors.richest_scoring())
        gallery.descriptors = descriptors
        gallery.projections = [(Subspace(torch.tensor(basis)), onto) for basis, onto in metadata.get("projections", [])]
        for name in ("calibration", "find_calibration"):
            setattr(gallery, name, Calibration(**metadata[name]) if metadata.get(name) else None)
        gallery._file_states[path.resolve()] = state
        storage.require_same_model(path, contents, model, lambda picture: gallery.embed(images=[picture])[0])
        return gallery

    @classmethod
    @contextmanager
    def editing(cls, path: str | Path, model: Model) -> Iterator[Self]:
        """Open or start the gallery at `path`, and save it when the block ends. Other writers wait until then."""
        path = Path(path)
        with storage.locked(path):
            gallery = cls.open(path, model) if path.exists() else cls(model)
            yield gallery
            gallery.save(path)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a Parquet file. It may be moved with its pictures or without them.

        Args:
            overwrite: Whether to replace a file that is not a gallery, or that another job has written since this
                gallery was read from it.
        """
        path = Path(path)
        self._refresh_threshold()
        metadata = {
            "identity": self.model.identity,
            "revisions": {self.model.encoder.origin: self.model.revision} if self.model.revision else {},
            "projections": [(subspace.basis.tolist(), onto) for subspace, onto in self.projections],
            "holds": self.holds,
            "calibration": self.calibration and self.calibration._asdict(),
            "find_calibration": self.find_calibration and self.find_calibration._asdict(),
        }

        def write() -> storage.FileState:
            now = storage.file_state(path)
            if now and now != self._file_states.get(path.resolve(), now) and not overwrite:
                raise UserError(
                    f"{path} has changed since it was opened, and saving would undo that. "
                    "Make your change within `Gallery.editing`, or pass overwrite=True."
                )
            other_file = path if now and not storage.is_gallery(path) else None
            with distributed.alone(), output_file(other_file, "embed", overwrite=overwrite):
                storage.write_gallery(path, self.rows, self.descriptors, metadata)
            return storage.file_state(path)

        with storage.locked(path):
            self._file_states[path.resolve()] = distributed.on_main(write)

    def add(self, data: Any, folders: str | None = None, *, sync: bool = False, variants: Any = None) -> int:
        """Add or update the pictures of some data. Each box is a picture.

        Args:
            data: A manifest, a folder, a DataFrame or any other data.
            folders: What a folder's levels mean, such as "class/instance".
            sync: Whether to remove the pictures that are not in `data`.
            variants: Variants of the pictures, as `mmcontent variants` writes them. Each picture keeps their mean.

        Returns:
            How many pictures had to be embedded: those with new contents.
        """
        is_read = isinstance(data, list) and all(isinstance(record, Record) for record in data)
        records = data if is_read else read_records(data, folders, BY_INSTANCE)
        rows, texts = merge_rows(self.rows, records, sync, folders)
        if not rows:
            raise UserError("There is no picture with an instance to add. Review the manifest first.")
        holds = self.holds if self._is_content_space() else "cosine"
        if variants is not None and holds == "cosine":
            raise UserError("This gallery holds embeddings alone, so variants would not count. Add --scoring full.")
        descriptors, embedded = update_pictures(self.model, self.rows, self.descriptors, rows, holds, self._project)
        if holds != "cosine":
            captions = update_captions(self.model, self.rows, self.descriptors, rows, texts)
            descriptors = replace(descriptors, captions=captions)
        if variants is not None:
            descriptors = replace(descriptors, variants=update_variants(self.model, rows, descriptors, variants))
        is_alike = descriptors.parts().keys() == self.descriptors.parts().keys() and variants is None
        if not (is_alike and set(map(_contents, rows)) <= set(map(_contents, self.rows))):
            self._is_threshold_stale = True
            self.find_calibration = self.find_calibration and self.find_calibration.without_rate()
        self.rows = rows
        self.descriptors = descriptors
        return embedded

    def remove(self, instances: str | Iterable[str] = (), *, images: Iterable[str | Path] = ()) -> int:
        """Remove instances, or single pictures, and return how many rows were removed. An unknown one is refused."""
        kept = rows_without(self.rows, [instances] if isinstance(instances, str) else instances, images)
        removed = len(self.rows) - len(kept)
        self.rows = [self.rows[index] for index in kept]
        self.descriptors = self.descriptors[kept]
        return removed

    def search(
        self,
        *,
        image: Any = None,
        text: str | Sequence[str] | None = None,
        top: int = 5,
        threshold: float | None = None,
        scoring: str = DEFAULT_SCORING,
    ) -> list[Match]:
        """The best instances for one query, best first. An empty list means "not in the gallery".

        Args:
            image: A path, a PIL image, bytes, an open file or an array.
            text: Words. With an image as well, they say where or how that object is wanted, such as "on a shelf",
                and the results are pictures, so an instance may come several times.
            top: The most results.
            threshold: What a score must exceed; -1 rejects nothing. For an image alone, it defaults to the stored one.
            scoring: "cosine", "fused" or "full", for an image alone. Other queries are scored by cosine.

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
        threshold: float | None = None,
        scoring: str = DEFAULT_SCORING,
    ) -> list[list[Match]]:
        """`search` for any number of queries.

        Args:
            images: The pictures. With `texts` too, give a text for each, or one image or one text for all.
            embeddings: In place of those, what `embed` gives for images, [n, d]. They have no patches, so "full"
                scores them as "fused" does.
        """
        if (embeddings is None) == (images is None and texts is None):
            raise UserError("A search needs an image, a text or both.")
        if top < 1:
            raise UserError(f"top={top} asks for no results. Give 1 or more.")
        require_scoring(scoring)
        if texts is not None:
            scoring = "cosine"
        elif embeddings is not None and scoring == "full":
            scoring = "fused"
        scorer = self.scorer(scoring)
        if threshold is None and texts is None:
            threshold = self.stored_threshold(scoring)
        words = [texts] if isinstance(texts, str) else list(texts or ())
        if embeddings is not None:
            queries = Descriptors(self._as_queries(embeddings))
        elif texts is None:
            queries = self.describe(as_images(images), scorer)
        elif images is None:
            queries = Descriptors(self.embed(texts=words))
        else:
            pictures = self.model.embed_images(images)
            queries = self._project(Descriptors(compose_query(self.model, pictures, words, self.embeddings)))
        found = scorer.best(queries, top, distinct=images is None or texts is None)
        return list_matches(found, queries.embeddings, self.embeddings, self.rows, threshold)

    def threshold(self, false_accept: float, *, examples: Any = None, scoring: str = DEFAULT_SCORING) -> float:
        """The score that a photo of an unknown object exceeds with a probability of at most `false_accept`.

        Args:
            false_accept: The probability, such as 0.05.
            examples: Real photos like the queries, of objects that are not in the gallery. Photos of known objects
                also serve if the model was not trained on those objects.
            scoring: That of the searches.
        """
        return self._thresholds(false_accept, examples, [scoring])[scoring]

    def calibrate(
        self,
        false_accept: float | None = None,
        *,
        examples: Any = None,
        threshold: float | None = None,
        scoring: str = DEFAULT_SCORING,
    ) -> float:
        """Set and return the stored threshold: for a false-accept rate, as in `threshold`, or as a number."""
        check_options(threshold, false_accept, examples, required=True)
        evidence = self.scorer(scoring).evidence
        others = {}
        if threshold is None:
            others = self._thresholds(false_accept or 0, examples, SCORINGS[: SCORINGS.index(scoring) + 1])
            threshold = others.pop(scoring)
        name = str(examples) if isinstance(examples, str | Path) else None
        if name and input_paths(name)[0].exists():
            name = str(Path(name).expanduser().absolute())
        self.calibration = Calibration(threshold, scoring, false_accept, evidence, name, others)
        self._is_threshold_stale = False
        return threshold

    def stored_threshold(self, scoring: str = DEFAULT_SCORING) -> float | None:
        """The threshold that `calibrate` set, if any. It is refused for scores on another scale."""
        self._refresh_threshold()
        return self.calibration.threshold_for(scoring, self.scorer(scoring).evidence) if self.calibration else None

    def projected(self, subspace: Subspace, *, onto: bool = False) -> Self:
        """A copy with the subspace taken out of the embeddings, or with only that left. It scores by cosine."""
        if onto and len(subspace.basis) == 1:
            warn("The property spans one direction, so only which side of it each image lies on is left.")
        embeddings = subspace.onto(self.embeddings) if onto else subspace.away(self.embeddings)
        return type(self)(self.model, self.rows, embeddings, [*self.projections, (subspace, onto)], holds="cosine")

    def scorer(self, scoring: str) -> Scorer:
        """The scorer of queries against this gallery. It is kept until the gallery changes."""
        require_scoring(scoring)
        if not self.rows:
            raise UserError("The gallery is empty. Add pictures with `mmcontent embed`.")
        instances = [row["instance"] for row in self.rows]
        seen, scorer = self._scorers.get(scoring, (None, None))
        if scorer is None or seen != instances or scorer.gallery is not self.descriptors:
            scorer = Scorer(self.descriptors, instances, scoring if self._is_content_space() else "cosine")
            self._scorers[scoring] = instances, scorer
        return scorer

    def describe(self, images: Sequence[Any], scorer: Scorer) -> Descriptors:
        """Query images in the gallery's space, with what the scorer needs of them."""
        return self._project(describe_images(self.model, images, scorer.uses_patches))

    def embed(self, *, images: Any = (), texts: Iterable[str] = ()) -> Tensor:
        """Queries in the gallery's space, [images + texts, d]: the images, then the texts."""
        pictures = as_images(images)
        words = list(texts)
        if not self.model.encoder.text.space:  # "a photo of" would itself be a style
            words = [fill(TEMPLATE, text) for text in words]
        parts = [self.model.embed_images(pictures)] if pictures or not words else []
        if words:
            parts.append(self.model.embed_texts(words))
        return self._project(Descriptors(torch.cat(parts))).embeddings

    def picture(self, row: Row) -> Path | Crop:
        """The picture of one of `rows`: its file, or the boxed region of it. An address is downloaded if need be."""
        return storage.row_picture(row)

    def fingerprint(self) -> str:
        """A hash of all that shapes the scores: the model, the pictures in their order, and their labels."""
        parts = self.descriptors.parts()
        variants = parts["variants"].sum(dtype=torch.float32).item() if "variants" in parts else None
        projections = [(subspace.basis.tolist(), onto) for subspace, onto in self.projections]
        return digest(self.model.identity, list(map(_contents, self.rows)), list(parts), variants, projections)

    def _thresholds(self, rate: float, examples: Any, scorings: Sequence[str]) -> dict[str, float]:
        """The threshold under each scoring. The last must be the one that needs the most of the queries."""
        check_options(None, rate, examples)
        records = read_examples(examples, self.rows, self.model.lineage)
        chosen = choose_unknowns(records, self.rows, self.model.lineage, rate)
        objects = list(map(object_of, chosen))
        info(f"Setting the threshold on {len(chosen):,} photos, taken to show {len(set(objects)):,} different objects.")
        queries = self.describe([one.picture for one in chosen], self.scorer(scorings[-1]))
        own = equal([None if one.unknown else one.instance for one in chosen], [row["instance"] for row in self.rows])
        scores = {scoring: self.scorer(scoring).best(queries, 1, own).scores[:, 0] for scoring in scorings}
        return {scoring: conformal_threshold(scores[scoring], rate, objects) for scoring in scorings}

    def _refresh_threshold(self) -> None:
        """After an update, calibrate the stored rate again or drop it: new pictures raise false accepts."""
        if not (self._is_threshold_stale and (stored := self.calibration)):
            return
        self._is_threshold_stale = False
        if stored.examples:
            try:
                self.calibrate(stored.false_accept, examples=stored.examples, scoring=stored.scoring)
                return
            except UserError as error:
                warn(str(error))
        self.calibration = stored.without_rate()

    def _project(self, queries: Descriptors) -> Descriptors:
        embeddings = queries.embeddings
        for subspace, onto in self.projections:
            embeddings = subspace.onto(embeddings) if onto else subspace.away(embeddings)
        return replace(queries, embeddings=embeddings)

    def _is_content_space(self) -> bool:
        """Captions, variants and patches describe the object, so a projection or a style space cannot use them."""
        return not self.projections and not (self.model and self.model.encoder.image.space)

    def _as_queries(self, embeddings: Any) -> Tensor:
        queries = torch.as_tensor(embeddings).detach().to("cpu", torch.float32)
        if queries.shape[1:] != self.embeddings.shape[1:]:
            raise UserError(f"The embeddings are {list(queries.shape)}. Give [n, {self.embeddings.shape[1]}].")
        is_unit = torch.allclose(queries.norm(dim=1), torch.ones(()), atol=1e-4)  # which spares a copy
        return queries if is_unit else normalize(queries, dim=1)


def _contents(row: Row) -> tuple[Any, ...]:
    return row.get("digest"), row["instance"], row.get("caption_digest")
