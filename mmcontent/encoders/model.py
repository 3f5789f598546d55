"""A model ready to embed images and texts."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from mmcontent.config.sections.objective import CONTENT
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.families import family_of
from mmcontent.encoders.inputs import Images, Item, as_images, as_texts, item_id, require_items
from mmcontent.encoders.lineage import Lineage, read_lineage
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.styles import choose_space
from mmcontent.encoders.tower import Tower
from mmcontent.utils import distributed
from mmcontent.utils.devices import best_device, choose_precision
from mmcontent.utils.errors import UserError
from mmcontent.utils.progress import bar


class Model:
    """Embeds images and texts as unit vectors, without gradients. Make one with `load` or `wrap`.

    Attributes:
        encoder: The `nn.Module` that holds the weights.
        images: The output of the image tower's frozen stages, with its cache.
        texts: The same for the text tower.
    """

    def __init__(self, encoder: Encoder, images: Activations, texts: Activations) -> None:
        self.encoder = encoder
        self.images = images
        self.texts = texts
        self._known: dict[Hashable, Tensor] | None = None  # the embeddings so far, in a `remembering` model

    @classmethod
    def of(cls, encoder: Encoder, cache: bool = True, precision: str = "auto") -> "Model":
        """The model of an encoder, on the device where that is. `cache` and `precision` are as for `load`."""
        encoder.image.precision = precision = choose_precision(encoder.image.device, precision)
        encoder.text.precision = "fp32" if precision == "int8" else precision
        return cls(encoder, Activations(encoder.image, cache), Activations(encoder.text, cache))

    @property
    def has_text(self) -> bool:
        """False for an image-only model."""
        return self.encoder.has_text

    @property
    def has_patches(self) -> bool:
        """Whether `embed_with_patches` works, as it does for vision transformers."""
        return self.encoder.image.layout is not None

    @property
    def lineage(self) -> Lineage:
        """The pretrained model that this one comes from, and the runs that tuned it."""
        return self.encoder.lineage

    @property
    def revision(self) -> str | None:
        """The commit on the hub that the pretrained weights came from, if they did. `load` takes it."""
        return self.encoder.revision

    @cached_property
    def identity(self) -> str:
        """A hash of the weights, the preprocessing and the tokenizer, taken once."""
        return self.encoder.identity()

    def embed_images(self, images: Images, batch_size: int | None = None, *, progress: bool = True) -> Tensor:
        """Unit embeddings, `[images, width]` in fp32 on the CPU.

        Args:
            images: One image or many. Each is a path, a PIL image, the bytes of an image file, an open binary file, or
                an array of RGB, RGBA or grey pixels: uint8, or floats from 0 to 1, with the channels first or last.
            batch_size: How many pass through the model at once. The default suits the device.
            progress: Whether to show a bar.
        """
        title = "Embedding images" if progress else None
        return self._embed(as_images(images), self.images, self.encoder.image, batch_size, title)

    def embed_texts(
        self, texts: str | Iterable[str], batch_size: int | None = None, *, progress: bool = True
    ) -> Tensor:
        """Unit embeddings, `[texts, width]` in fp32 on the CPU. The other arguments are those of `embed_images`."""
        title = "Embedding texts" if progress else None
        return self._embed(as_texts(texts), self.texts, self.encoder.text, batch_size, title)

    def embed_with_patches(self, images: Images, batch_size: int | None = None) -> tuple[Tensor, Tensor]:
        """Embeddings as from `embed_images`, and the patch tokens, `[images, patches, width]` in fp16, row by row.

        The tokens have passed the final norm. CLIP's are those that enter its last block, which only pools them.
        """
        items = as_images(images)
        _check_request(items, batch_size)
        tower, activations = self._patch_source
        batches = map(tower.embed_with_patches, activations.batches(items, batch_size, evict=False))
        embeddings, patches = zip(*batches, strict=True)
        return torch.cat(embeddings), torch.cat(patches)

    def remembering(self) -> "Model":
        """The same model, embedding each file and text only once for as long as the result is kept."""
        if self._known is not None:
            return self
        model = copy.copy(self)
        model._known = {}
        return model

    def tuned(self, weights: dict[str, Tensor], alpha: float) -> "Model":
        """A copy moved the fraction `alpha` towards `weights`. It shares this model's activations."""
        encoder = self.encoder.snapshot(changing=weights)
        encoder.interpolate(weights, alpha)
        self.images.keep_in_memory()
        self.texts.keep_in_memory()
        return Model(encoder, self.images, self.texts)

    @cached_property
    def _patch_source(self) -> tuple[Tower, Activations]:
        tower = self.encoder.image
        if tower.layout is None:
            raise UserError("The model's image tower gives no patch tokens. Use a vision transformer.")
        if tower.has_tokens_at_cut:
            return tower, self.images
        earlier = replace(tower, cut=tower.layout.last_stage)
        return earlier, Activations(earlier, cached=self.images.folder is not None)

    def _embed(
        self, items: Sequence[Item], activations: Activations, tower: Tower, batch_size: int | None, title: str | None
    ) -> Tensor:
        _check_request(items, batch_size)
        ids = [item_id(item) for item in items]
        in_memory = any(isinstance(item, Image.Image) for item in items)  # such images have no lasting id
        known = {} if self._known is None or in_memory else self._known
        # Repeats are embedded once, which also makes them tie exactly.
        new = {one: item for one, item in zip(ids, items, strict=True) if one not in known}

        def embed_mine() -> list[Tensor]:
            mine = distributed.shard(list(new.values()))
            batches = []
            with bar(title or "", len(mine) if title else 0, transient=True) as advance:
                for rows in activations.batches(mine, batch_size, evict=False):
                    batches.append(tower.embed(rows))
                    if title:
                        advance(len(rows))
            return batches

        if new:
            embeddings = torch.cat([batch for batches in distributed.on_all(embed_mine) for batch in batches])
            known.update(zip(new, embeddings, strict=True))
        return torch.stack([known[one] for one in ids])


def load(
    model: str | Path,
    *,
    device: str | torch.device | None = None,
    cache: bool = False,
    precision: str = "auto",
    space: str = CONTENT,
    revision: str | None = None,
) -> Model:
    """Load a model for inference.

    Args:
        model: A hub id, a model folder, a run folder, or `open_clip:` and a name of that library.
        device: By default the accelerator, if there is one.
        cache: Whether to keep the frozen layers' activations on disk, so that a file is encoded only once.
        precision: `auto` for the fastest floating-point type on the device, `fp32` for exact work, `bf16` or `fp16`.
            `int8` is faster and less exact, on a CPU with AVX-512 VNNI. It applies to the image tower's blocks.
        space: A style property to embed in place of the content, for a model with style heads.
        revision: A branch, tag or commit of a model on the hub. A run loads the one that it was trained from.
    """
    encoder = load_encoder(model, revision=revision)
    if space != CONTENT:
        choose_space(encoder, model, space)
    return Model.of(encoder.to(device or best_device()), cache, precision)


def wrap(model: Any, processor: Any = None) -> Model:
    """A `Model` of what is loaded already, to embed with or to pass to `train`. The original is not changed.

    Args:
        model: A `Model`, an `Encoder`, or a transformers model of a known family.
        processor: That of a transformers model. By default it is loaded from where the model came from.
    """
    import transformers

    if isinstance(model, Model):
        return model
    if isinstance(model, Encoder):
        return Model.of(model.snapshot().eval(), cache=False)
    kind = type(model).__name__
    if not isinstance(model, transformers.PreTrainedModel):
        raise UserError(f"Cannot use a {kind} as a model. Pass a name, a Model, an Encoder or a transformers model.")
    family: Any = family_of(model.config.model_type, kind)
    whole = transformers.MODEL_MAPPING[type(model.config)]
    if not isinstance(model, whole):
        raise UserError(f"A {kind} has a task's head on it. Pass the {whole.__name__} that AutoModel loads.")
    encoder = family.wrap(model, processor).requires_grad_(False)
    encoder.lineage = read_lineage(model.name_or_path)
    return Model.of(encoder.to(model.device), cache=False)


def _check_request(items: Sequence[Item], batch_size: int | None) -> None:
    require_items(items)
    if batch_size is not None and batch_size < 1:
        raise UserError(f"batch_size={batch_size} is not valid. Give 1 or more.")
