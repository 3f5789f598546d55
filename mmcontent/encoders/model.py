"""A model ready to embed images and texts."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.cache import Activations, Item
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.loading import best_device, load_encoder
from mmcontent.encoders.styles import choose_space
from mmcontent.encoders.tower import Features, Tower
from mmcontent.utils import distributed
from mmcontent.utils.devices import DTYPES
from mmcontent.utils.errors import UserError
from mmcontent.utils.progress import bar


class Model:
    """Embeds images and texts as unit vectors, one row for each, on the CPU. Make one with `load`."""

    def __init__(self, encoder: Encoder, images: Activations, texts: Activations) -> None:
        self.encoder, self.images, self.texts = encoder, images, texts

    @classmethod
    def of(cls, encoder: Encoder, cache: bool = True, precision: str = "fp32") -> "Model":
        encoder.image.precision = encoder.text.precision = precision
        return cls(encoder, Activations(encoder.image, cache), Activations(encoder.text, cache))

    def embed_images(self, images: Iterable[str | Path | Image.Image]) -> Tensor:
        if isinstance(images, str | Path | Image.Image):
            images = [images]
        items = [image if isinstance(image, Image.Image) else Path(image) for image in images]
        return self._embed(items, self.images, self.encoder.image, "Embedding images")

    def embed_texts(self, texts: Iterable[str]) -> Tensor:
        items = [texts] if isinstance(texts, str) else list(texts)
        return self._embed(items, self.texts, self.encoder.text, "Embedding texts")

    def remembering(self) -> "Model":
        """The same model, embedding each file and text only once for as long as the result is kept."""
        return _Remembering(self.encoder, self.images, self.texts)

    def tuned(self, weights: dict[str, Tensor], alpha: float) -> "Model":
        """A copy moved towards `weights`. It shares this model's frozen stages and their activations."""
        encoder = self.encoder.snapshot()
        encoder.interpolate(weights, alpha)
        return Model(encoder, self.images, self.texts)

    def _embed(self, items: Sequence[Item], activations: Activations, tower: Tower, title: str) -> Tensor:
        return _embed(items, activations, tower, title)


class _Remembering(Model):
    def __init__(self, encoder: Encoder, images: Activations, texts: Activations) -> None:
        super().__init__(encoder, images, texts)
        self._known: dict[Item, Tensor] = {}

    def remembering(self) -> Model:
        return self

    def _embed(self, items: Sequence[Item], activations: Activations, tower: Tower, title: str) -> Tensor:
        if (new := [item for item in items if item not in self._known]) or not items:
            self._known |= zip(new, _embed(new, activations, tower, title), strict=True)
        return torch.stack([self._known[item] for item in items])


def load(
    model: str | Path,
    *,
    device: str | torch.device | None = None,
    cache: bool = True,
    precision: str = "fp32",
    space: str = CONTENT,
) -> Model:
    """Load a hub id, a model folder or a run folder. `cache=False` keeps activations off the disk.

    `precision` is that of the frozen layers: `fp32`, `bf16` or `fp16`. `space` names a style property to embed,
    for a model with style heads.
    """
    if precision not in DTYPES:
        raise UserError(f"There is no precision '{precision}'. Use {', '.join(DTYPES)}.")
    encoder = load_encoder(model)
    if space != CONTENT:
        choose_space(encoder, model, space)
    return Model.of(encoder.to(device or best_device()), cache, precision)


@torch.no_grad()
def _embed(items: Sequence[Item], activations: Activations, tower: Tower, title: str) -> Tensor:
    if not items:
        raise UserError("There is nothing to embed. Pass at least one image or text.")
    # Repeats are embedded once, which also makes them tie exactly.
    keys = [id(item) if isinstance(item, Image.Image) else item for item in items]
    distinct = dict(zip(keys, items, strict=True))
    mine = distributed.shard(list(distinct.values()))

    def embed_mine() -> list[Tensor]:
        batches = []
        with bar(title, len(mine), transient=True) as advance:
            for rows in activations.batches(mine):
                batches.append(tower.run_trained(Features.collate(rows, tower.device)).cpu())
                advance(len(batches[-1]))
        return batches

    embeddings = torch.cat([batch for batches in distributed.all_gather_object(embed_mine) for batch in batches])
    rows = {key: row for row, key in enumerate(distinct)}
    return embeddings[[rows[key] for key in keys]]
