"""Keeping a gallery: adding, removing, opening and saving. `Gallery` adds searching to this."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.record import Record
from mmcontent.search.calibration import Calibration
from mmcontent.search.descriptors import describe_captions, describe_images, describe_variants
from mmcontent.search.inputs import read_usable, usable
from mmcontent.search.provenance import require_same_model
from mmcontent.search.scoring import TEMPLATE, Descriptors, require_scoring
from mmcontent.search.storage import Revision, Row, is_gallery, locked, read_gallery, revision, write_gallery
from mmcontent.search.subspaces import Subspace
from mmcontent.search.updates import own_texts, rows_of, rows_without, select, texts_digest, with_rows
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import warn
from mmcontent.utils.outputs import output_file


@dataclass
class GalleryStore:
    """The fields are described in `Gallery`."""

    model: Model
    rows: list[Row] = field(default_factory=list)
    embeddings: Tensor = field(default_factory=lambda: torch.zeros(0))
    projections: list[tuple[Subspace, bool]] = field(default_factory=list)
    _: KW_ONLY
    holds: str | None = None
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        self.holds = self.holds or ("cosine" if self.rows else "full")
        require_scoring(self.holds)
        self._descriptors = Descriptors(self.embeddings)
        self._revisions: dict[Path, Revision] = {}  # of the files that this gallery was read from or written to

    @classmethod
    def open(cls, path: str | Path, model: Model) -> Self:
        """Read what `save` wrote. A model other than the one that made it is refused."""
        path = Path(path)
        seen = revision(path)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: model.identity)  # hashing the weights takes as long as reading a large file
            contents = read_gallery(path)
        metadata = contents.metadata or {}
        parts = contents.descriptors.parts()
        inferred = "full" if "patches" in parts else "fused" if "captions" in parts else "cosine"
        gallery = cls(
            model,
            contents.rows,
            contents.descriptors.embeddings,
            [(Subspace(torch.tensor(basis)), onto) for basis, onto in metadata.get("projections", [])],
            holds=metadata.get("holds", inferred),
            calibration=Calibration(**metadata["calibration"]) if metadata.get("calibration") else None,
        )
        gallery._descriptors = contents.descriptors
        gallery._revisions[path.resolve()] = seen
        require_same_model(path, contents, model, lambda image: gallery._project(model.embed_images([image])))
        return gallery

    @classmethod
    @contextmanager
    def editing(cls, path: str | Path, model: Model) -> Iterator[Self]:
        """Open or start the gallery at `path`, and save it when the block ends. Other writers wait until then."""
        path = Path(path)
        with locked(path):
            gallery = cls.open(path, model) if path.exists() else cls(model)
            yield gallery
            gallery.save(path)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a Parquet file. Image paths are stored relative to it, so that the two can move together.

        Args:
            overwrite: Whether to replace a file that is no gallery, or that another job has written since this
                gallery was read from it.
        """
        path = Path(path)
        metadata = {
            "identity": self.model.identity,
            "projections": [(subspace.basis.tolist(), onto) for subspace, onto in self.projections],
            "holds": self.holds,
            "calibration": self.calibration and self.calibration._asdict(),
        }

        def write() -> Revision:
            now = revision(path)
            if now and now != self._revisions.get(path.resolve(), now) and not overwrite:
                raise UserError(
                    f"{path} has changed since it was opened, and saving would undo that. "
                    "Make your change within `Gallery.editing`, or pass overwrite=True."
                )
            if now and not is_gallery(path):
                with distributed.alone(), output_file(path, "embed", overwrite=overwrite):
                    write_gallery(path, self.rows, self.descriptors, metadata)
            else:
                write_gallery(path, self.rows, self.descriptors, metadata)
            return revision(path)

        with locked(path):
            self._revisions[path.resolve()] = distributed.on_main(write)

    @property
    def descriptors(self) -> Descriptors:
        """The embeddings, with the patch codes, captions and variants that belong to them."""
        if self._descriptors.embeddings is not self.embeddings:  # the user has put in others
            self._descriptors = Descriptors(self.embeddings)
        return self._descriptors

    def add(self, data: Any, folders: str | None = None, *, sync: bool = False, variants: Any = None) -> int:
        """Add or update the pictures of some data.

        Args:
            data: A manifest, a folder, a DataFrame or any other data.
            folders: What a folder's levels mean, such as "class/instance".
            sync: Whether to remove the pictures that are not in `data`.
            variants: Variants of the pictures, as `mmcontent variants` writes them. Each picture keeps their mean.

        Returns:
            How many pictures had to be embedded: those with new bytes.
        """
        is_read = isinstance(data, list) and all(isinstance(record, Record) for record in data)
        records = usable(data) if is_read else read_usable(data, folders, BY_INSTANCE)
        if rejected := sum(record.rejected for record in records):
            warn(f"{rejected} rows have no instance, and are left out.")
        fresh, fresh_texts = rows_of([record for record in records if not record.rejected], self.rows)
        updated = {row["image"] for row in fresh}
        kept = [] if sync else [index for index, row in enumerate(self.rows) if row["image"] not in updated]
        rows = [self.rows[index] for index in kept] + fresh
        if not rows:
            raise UserError("There is no picture with an instance to add. Review the manifest first.")
        descriptors, caption_digests, embedded = self._describe_pictures(rows, kept)
        if self._holds_more_than_embeddings():
            texts = {len(kept) + index: own for index, own in enumerate(fresh_texts)}
            descriptors = self._describe_captions(rows, descriptors, caption_digests, texts)
        if variants is not None:
            descriptors = self._describe_variants(rows, descriptors, variants)
        self._set(rows, descriptors)
        return embedded

    def remove(self, instances: str | Iterable[str] = (), *, images: Iterable[str | Path] = ()) -> int:
        """Remove instances, or single pictures, and return how many rows went. An unknown one is refused."""
        kept = rows_without(self.rows, [instances] if isinstance(instances, str) else instances, images)
        removed = len(self.rows) - len(kept)
        self._set([self.rows[index] for index in kept], self.descriptors[kept])
        return removed

    def _set(self, rows: list[Row], descriptors: Descriptors) -> None:
        self.rows = rows
        self.embeddings = descriptors.embeddings
        self._descriptors = descriptors

    def _project(self, embeddings: Tensor) -> Tensor:
        for subspace, onto in self.projections:
            embeddings = subspace.onto(embeddings) if onto else subspace.away(embeddings)
        return embeddings

    def _is_content_space(self) -> bool:
        """Captions, variants and patches say who is shown, which a projection or a style space is not about."""
        return not self.projections and not (self.model and self.model.encoder.image.space)

    def _holds_more_than_embeddings(self) -> bool:
        return self.holds != "cosine" and self._is_content_space()

    def _describe_pictures(self, rows: Sequence[Row], kept: list[int]) -> tuple[Descriptors, list[str | None], int]:
        """The descriptors of `rows`, the digest of the texts that each holds, and how many had to be embedded."""
        with_patches = self.holds == "full" and self._is_content_space() and self.model.has_patches
        old = self.descriptors if self._holds_more_than_embeddings() else Descriptors(self.embeddings)
        if not with_patches:
            old = replace(old, patches=None)
        is_complete = [not with_patches] * len(old) if old.patches is None else old.patches[:, 0].any(dim=1).tolist()
        known = {row.get("digest"): index for index, row in enumerate(self.rows) if is_complete[index]}
        known.pop(None, None)
        places = []
        new: dict[str, int] = {}
        images = []
        for position, row in enumerate(rows):
            key = row.get("digest") or row["image"]
            if position < len(kept) and is_complete[kept[position]]:
                places.append(kept[position])
            elif key in known:
                places.append(known[key])
            else:
                if key not in new:
                    images.append(Path(row["image"]))
                places.append(new.setdefault(key, len(old) + len(new)))
        blocks = [old]
        if images:
            described = describe_images(self.model, images, with_patches)
            blocks.append(replace(described, embeddings=self._project(described.embeddings)))
        has_captions = old.captions is not None
        digests = [self.rows[at].get("caption_digest") if has_captions and at < len(old) else None for at in places]
        return select(blocks, places), digests, len(images)

    def _describe_captions(
        self, rows: list[Row], descriptors: Descriptors, digests: Sequence[str | None], texts: dict[int, list[str]]
    ) -> Descriptors:
        """Embed the `texts` of some rows where they have changed, and those of other rows where they are lacking."""
        if not self.model.has_text:
            return descriptors
        lacking = (index for index, held in enumerate(digests) if held is None and index not in texts)
        texts = texts | {index: own for index in lacking if (own := own_texts(rows[index]))}
        stale = [index for index, own in texts.items() if texts_digest(own) != digests[index]]
        captions = describe_captions(self.model, [texts[index] for index in stale], TEMPLATE)
        for index, own in texts.items():
            rows[index] = rows[index] | {"caption_digest": texts_digest(own)}
        return with_rows(descriptors, "captions", stale, captions)

    def _describe_variants(self, rows: Sequence[Row], descriptors: Descriptors, variants: Any) -> Descriptors:
        if not self._holds_more_than_embeddings():
            raise UserError("This gallery holds embeddings alone, so variants would not count. Add --scoring full.")
        pictures = [Path(row["image"]) for row in rows]
        means = describe_variants(self.model, pictures, read_usable(variants, None, BY_INSTANCE))
        if means is None:
            raise UserError(f"{variants} has no variant of these pictures. Make some with `mmcontent variants`.")
        has_variants = means.any(dim=1)
        return with_rows(descriptors, "variants", has_variants, means[has_variants])
