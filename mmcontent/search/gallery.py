"""A gallery: embedded images with their labels, kept in a Parquet file and searched by picture or by words."""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

from mmcontent.config.documents import check_format
from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import TEMPLATE
from mmcontent.evaluation.inputs import fill, read_usable
from mmcontent.evaluation.ranking import SCORES_AT_ONCE, equal
from mmcontent.records.folders import BY_INSTANCE
from mmcontent.records.record import Record, without_namesakes
from mmcontent.search.subspaces import Subspace
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import warn

FORMAT = 1
MAX_CALIBRATING = 5000
PATHS = ("image", "mask", "source")


class Match(NamedTuple):
    instance: str
    score: float  # the cosine to the instance's nearest picture
    image: str
    caption: str | None


@dataclass
class Gallery:
    """`rows` holds each image's manifest columns, and `embeddings` its unit vector."""

    model: Model
    rows: list[dict[str, Any]] = field(default_factory=list)
    embeddings: Tensor = field(default_factory=lambda: torch.zeros(0))
    projections: list[tuple[Subspace, bool]] = field(default_factory=list)  # onto it if true; queries follow suit

    @classmethod
    def open(cls, path: str | Path, model: Model) -> "Gallery":
        """What `save` wrote, if `model` made it."""
        try:
            table = pq.read_table(path)
            facts = json.loads(table.schema.metadata[b"mmcontent"])
        except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is not a file of embeddings ({first_line(error)}). Name another file.") from None
        check_format(facts["format"], FORMAT, Path(path))
        if facts["model"] != model.encoder.fingerprint():
            raise UserError(
                f"{path} holds another model's embeddings, or another space's. Use the same, or embed into a new file."
            )
        vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        rows, folder = table.drop_columns("embedding").to_pylist(), Path(path).resolve().parent
        projections = [(Subspace(torch.tensor(basis)), onto) for basis, onto in facts["projections"]]
        located = [row | {key: os.path.normpath(folder / row[key]) for key in PATHS if row.get(key)} for row in rows]
        return cls(model, located, torch.tensor(vectors), projections)

    def save(self, path: str | Path) -> None:
        """Image paths are stored relative to the file, so the two can move together."""
        folder = Path(path).resolve().parent
        rows = [
            row | {key: Path(os.path.relpath(row[key], folder)).as_posix() for key in PATHS if row.get(key)}
            for row in self.rows
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: pa.array([row.get(name) for row in rows], pa.string()) for name in names}
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(
            self.embeddings.numpy().ravel(), self.embeddings.shape[1]
        )
        projections = [(subspace.basis.tolist(), onto) for subspace, onto in self.projections]
        facts = {"format": FORMAT, "model": self.model.encoder.fingerprint(), "projections": projections}
        with atomic(Path(path)) as draft:
            pq.write_table(pa.table(columns, metadata={"mmcontent": json.dumps(facts)}), draft)

    def add(self, data: str | Path, folders: str | None = None) -> int:
        """Add or update the images of `data`. Returns how many had to be embedded: those with new bytes."""
        fresh: dict[tuple[str, str], dict[str, Any]] = {}
        records = read_usable(data, folders, BY_INSTANCE)
        numbered = sorted(self.rows, key=lambda row: (len(row["instance"]), row["instance"]))  # in the order given
        earlier = [Record(Path(row["image"]), re.sub(r" \(\d+\)$", "", row["instance"])) for row in numbered]
        for record in without_namesakes(earlier + records)[len(earlier) :]:
            columns = {name: None if value is None else str(value) for name, value in record.columns().items()}
            fresh.setdefault((str(record.image), record.instance), columns | {"digest": file_digest(record.image)})
        known = dict(zip((row["digest"] for row in self.rows), self.embeddings, strict=True))
        if new := {row["digest"]: row["image"] for row in fresh.values() if row["digest"] not in known}:
            known |= zip(new, self.embed(images=new.values()), strict=True)
        updated = {image for image, _ in fresh}
        self.rows = [row for row in self.rows if row["image"] not in updated] + list(fresh.values())
        self.embeddings = torch.stack([known[row["digest"]] for row in self.rows])
        return len(new)

    def embed(self, *, images: Iterable[str | Path | Image.Image] = (), texts: Iterable[str] = ()) -> Tensor:
        """Queries in the gallery's space: the images, then the texts."""
        pictures, words = list(images), list(texts)
        if not self.model.encoder.text.space:  # "a photo of" would itself be a style
            words = [fill(TEMPLATE, text) for text in words]
        parts = [self.model.embed_images(pictures)] if pictures or not words else []
        points = torch.cat(parts + ([self.model.embed_texts(words)] if words else []))
        for subspace, onto in self.projections:
            points = subspace.onto(points) if onto else subspace.away(points)
        return points

    def projected(self, subspace: Subspace, *, onto: bool = False) -> "Gallery":
        if onto and len(subspace.basis) == 1:
            warn("The property spans one direction, so only which side of it each image lies on is left.")
        points = subspace.onto(self.embeddings) if onto else subspace.away(self.embeddings)
        return replace(self, embeddings=points, projections=[*self.projections, (subspace, onto)])

    def search(
        self,
        *,
        image: str | Path | Image.Image | None = None,
        text: str | None = None,
        top: int = 5,
        threshold: float = -math.inf,
    ) -> list[Match]:
        """The nearest instances that score above `threshold`. None at all means "not in the gallery"."""
        if (image is None) == (text is None) or not self.rows:
            raise UserError("A search needs a gallery with images in it, and either an image or a text.")
        query = self.embed(texts=[text]) if text is not None else self.embed(images=[image] if image else [])
        scores = self.embeddings @ query[0]
        found: dict[str, Match] = {}
        for index in scores.argsort(descending=True, stable=True).tolist():
            row, score = self.rows[index], scores[index].item()
            if score <= threshold or len(found) == top:
                break
            found[row["instance"]] = found.get(row["instance"]) or Match(
                row["instance"], score, row["image"], row["caption"]
            )
        return list(found.values())

    def threshold(self, false_accept: float, *, text: bool = False, examples: str | Path | None = None) -> float:
        """The score that an absent object exceeds with at most that chance, by split conformal calibration.

        Each example searches the gallery with its own instance hidden. The promise holds for queries like the
        examples, which are the gallery's own pictures or captions unless labelled data is given.
        """
        rows = self.rows
        if examples is not None:
            rows = [one.columns() | {"image": str(one.image)} for one in read_usable(examples, None, BY_INSTANCE)]
            if not {row["instance"] for row in rows} & {row["instance"] for row in self.rows}:
                warn(f"No instance id of {examples} is in the gallery, so all its images are taken for absent objects.")
        key = "caption" if text else "image"
        rows = list({row[key]: row for row in rows if row[key]}.values())
        rows = rows[:: 1 + len(rows) // MAX_CALIBRATING]
        place = math.ceil((len(rows) + 1) * (1 - false_accept) - 1e-9)
        if not 0 < place <= len(rows):
            raise UserError(
                f"A false-accept rate of {false_accept:g} cannot be set from {len(rows)} {key}s. "
                "Choose a rate above 1 / (examples + 1) and below 1, or give more examples with --calibrate."
            )
        if text or examples is not None:
            points = self.embed(**{"texts" if text else "images": [row[key] for row in rows]})
        else:
            index = {row["image"]: at for at, row in enumerate(self.rows)}
            points = self.embeddings[[index[row["image"]] for row in rows]]
        if not np.isfinite(scores := self._best_strangers(rows, points, key)).all():
            raise UserError("The gallery has no other instance to compare with. Pass other objects with --calibrate.")
        return float(np.sort(scores)[place - 1])

    def _best_strangers(self, rows: Sequence[dict[str, Any]], points: Tensor, key: str) -> np.ndarray:
        own, same = (equal([row[name] for row in rows], [row[name] for row in self.rows]) for name in ("instance", key))
        parts = [
            (points[some] @ self.embeddings.T).masked_fill(own(some) | same(some), -math.inf).amax(dim=1)
            for some in torch.arange(len(rows)).split(max(1, SCORES_AT_ONCE // len(self.rows)))
        ]
        return torch.cat(parts).numpy()
