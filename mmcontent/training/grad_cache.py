"""The gradient of one batch, the same for any micro-batch and any number of processes.

A contrastive loss needs all embeddings at once, but not their graphs. So a batch that does not fit is
embedded without graphs, the loss gives each embedding's gradient, and a second pass over each chunk
carries that into the weights.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mmcontent.encoders.cache import Item
from mmcontent.encoders.model import Model
from mmcontent.encoders.tower import Features
from mmcontent.losses.gather import Views, all_reduce_sum
from mmcontent.losses.instance import InstanceLoss
from mmcontent.training.loader import LoadedBatch
from mmcontent.utils import distributed
from mmcontent.utils.devices import to_device
from mmcontent.utils.hashing import stable_hash


class Chunk(NamedTuple):
    images: Sequence[Tensor]
    texts: Sequence[Tensor]
    seed: int  # replays dropout


class Outcome(NamedTuple):
    terms: dict[str, Tensor]  # with the weighted sum as `loss`
    images: Views


@dataclass
class GradCache:
    accelerator: Any
    student: torch.nn.Module  # an `Encoder`, as Accelerate wrapped it
    base: Model
    objective: InstanceLoss
    micro_batch: int

    def __post_init__(self) -> None:
        self._known: dict[object, Tensor] = {}

    def embed_base(self, images: Sequence[Any], texts: Sequence[str]) -> None:
        """Work out the keep term's targets for all views now, to save each step a pass through the base model."""
        for items, embed in ((images, self.base.embed_images), (texts, self.base.embed_texts)):
            if items and self.objective.settings.keep:
                self._known |= zip(items, embed(items), strict=True)

    def accumulate(self, load: LoadedBatch, seed: int) -> Outcome:
        """Add the batch's gradient to `.grad` of the student and of the objective."""
        batch, device = load.batch, self.accelerator.device
        distinct = {text: row for row, text in enumerate(dict.fromkeys(batch.texts))}
        text_rows = to_device(torch.tensor([distinct[text] for text in batch.texts], dtype=torch.long), device)
        chunks = self._chunks(load, list(distinct), seed)
        with torch.set_grad_enabled(len(chunks) == 1):
            outputs = [self._forward(self.student, chunk) for chunk in chunks]
        images, texts = (torch.cat(tower).detach().requires_grad_() for tower in zip(*outputs, strict=True))
        base_images, base_texts = self._base_embeddings(batch.images, list(distinct), chunks=chunks)

        image_views = Views(images, batch.image_identities.to(device))
        text_views = Views(texts[text_rows], batch.text_identities.to(device))
        loss = self.objective.score(
            image_views, text_views, base_images, None if base_texts is None else base_texts[text_rows]
        )
        loss.total.backward()
        for parameter in self.objective.parameters():
            if parameter.grad is not None:
                parameter.grad = all_reduce_sum(parameter.grad) / distributed.world_size()

        self._backward(chunks, outputs, images, texts)
        terms = {"loss": all_reduce_sum(loss.total) / distributed.world_size(), **loss.terms}
        return Outcome(terms, Views(self.objective.content(images), image_views.identities))

    def _chunks(self, load: LoadedBatch, texts: list[str], seed: int) -> list[Chunk]:
        """Equally many on every process."""
        image_rows, size = self.base.images.finish(load.images), self.micro_batch
        text_rows = self.base.texts.finish(self.base.texts.load(texts))
        return [
            Chunk(
                image_rows[start : start + size],
                text_rows[start : start + size],
                stable_hash(seed, distributed.rank(), start),
            )
            for start in range(0, max(load.counts), size)
        ]

    @cached_property
    def _no_image(self) -> list[Tensor]:
        """Every pass runs both towers, as DDP and FSDP require. This stands in where a chunk has no image."""
        return self.base.images.rows([Image.new("RGB", (32, 32))])

    @cached_property
    def _no_text(self) -> list[Tensor]:
        return self.base.texts.rows(["a"])

    def _forward(self, encoder: torch.nn.Module, chunk: Chunk) -> tuple[Tensor, Tensor]:
        device = self.accelerator.device
        features = [
            Features.collate(rows, device) for rows in (chunk.images or self._no_image, chunk.texts or self._no_text)
        ]
        with _seeded(chunk.seed), self.accelerator.autocast():
            images, texts = encoder(*features)
        return images[: len(chunk.images)], texts[: len(chunk.texts)]

    @torch.no_grad()
    def _base_embeddings(self, *items: Sequence[Item], chunks: list[Chunk]) -> tuple[Tensor | None, Tensor | None]:
        if not self.objective.settings.keep:
            return None, None
        if self._known and items[0]:
            rows = to_device(torch.stack([self._known[item] for item in chain(*items)]), self.accelerator.device)
            return rows[: len(items[0])], rows[len(items[0]) :]
        images, texts = zip(*(self._forward(self.base.encoder, chunk) for chunk in chunks), strict=True)
        return self.objective.content(torch.cat(images)), self.objective.content(torch.cat(texts))

    def _backward(self, chunks: list[Chunk], outputs: list[tuple[Tensor, Tensor]], *embeddings: Tensor) -> None:
        """Carry the gradients that the loss left on the image and text embeddings into the weights."""
        grad_outputs = [
            (torch.zeros_like(tower) if tower.grad is None else tower.grad).split([len(part) for part in parts])
            for tower, parts in zip(embeddings, zip(*outputs, strict=True), strict=True)
        ]
        for index, (chunk, image_grad, text_grad) in enumerate(zip(chunks, *grad_outputs, strict=True)):
            with self.accelerator.no_sync(self.student) if index + 1 < len(chunks) else nullcontext():
                images, texts = outputs[0] if len(chunks) == 1 else self._forward(self.student, chunk)
                self.accelerator.backward((images * image_grad).sum() + (texts * text_grad).sum())


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield
