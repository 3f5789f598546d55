"""The gradient of one batch, the same for any micro-batch and any number of processes."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from mmcontent.encoders.model import Model
from mmcontent.losses.gather import Views, all_reduce_sum
from mmcontent.losses.instance import InstanceLoss
from mmcontent.training.loader import LoadedBatch
from mmcontent.training.runtime import Runtime, no_sync, seeded
from mmcontent.utils import distributed
from mmcontent.utils.devices import to_device
from mmcontent.utils.hashing import stable_hash


class MicroBatch(NamedTuple):
    """What the trained stages receive in one pass."""

    images: Sequence[Tensor]
    texts: Sequence[Tensor]
    patches: Tensor | None
    seed: int  # replays dropout


class StepOutput(NamedTuple):
    terms: dict[str, Tensor]  # with the weighted sum as `loss`
    images: Views
    size: int  # images, over all processes


@dataclass
class GradCache:
    """Gradient caching (Gao et al., 2021).

    A contrastive loss needs all embeddings at once, but not their graphs. So a batch that does not fit is embedded
    without graphs, the loss gives each embedding's gradient, and a second pass over each micro-batch carries that into
    the weights.

    Attributes:
        runtime: The device and the precision.
        student: The `Encoder` that trains, wrapped for several processes.
        base: Supplies the frozen stages' activations, and the embeddings that the keep term holds on to.
        loss: The loss.
        micro_batch: The most images, and the most texts, in one pass.
    """

    runtime: Runtime
    student: nn.Module
    base: Model
    loss: InstanceLoss
    micro_batch: int

    def accumulate(self, batch: LoadedBatch, seed: int) -> StepOutput:
        """Add the batch's gradient to `.grad` of the student and of the loss."""
        device = self.runtime.device
        row_of = {text: row for row, text in enumerate(dict.fromkeys(batch.texts))}
        text_rows = to_device(torch.tensor([row_of[text] for text in batch.texts], dtype=torch.long), device)
        counts = distributed.all_gather_object(lambda: (len(batch.images), len(row_of)))
        parts = self._micro_batches(batch, list(row_of), max(map(max, counts)), seed)
        with torch.set_grad_enabled(len(parts) == 1):
            outputs = [self._forward(self.student, part) for part in parts]
        images, texts = (torch.cat(tower).detach().requires_grad_() for tower in zip(*outputs, strict=True))

        base_images = base_texts = None
        if self.loss.needs_base:
            base_images, distinct_texts = self._base_embeddings(parts)
            base_texts = distinct_texts[text_rows]
        image_views = Views(images, batch.image_identities.to(device))
        text_views = Views(texts[text_rows], batch.text_identities.to(device))
        loss = self.loss.score(image_views, text_views, base_images, base_texts)
        loss.total.backward()
        for parameter in self.loss.parameters():
            if parameter.grad is not None:
                parameter.grad = all_reduce_sum(parameter.grad) / distributed.world_size()

        self._backward(parts, outputs, images, texts)
        terms = {"loss": all_reduce_sum(loss.total) / distributed.world_size(), **loss.terms}
        content = Views(self.loss.content(images), image_views.identities)
        return StepOutput(terms, content, sum(count for count, _ in counts))

    def _micro_batches(self, batch: LoadedBatch, texts: list[str], longest: int, seed: int) -> list[MicroBatch]:
        """Equally many on every process, whose `longest` list of images or texts decides."""
        image_rows = self.base.images.finish(batch.images)
        text_rows = self.base.texts.finish(self.base.texts.load(texts)) if texts else []
        parts = []
        for start in range(0, longest, self.micro_batch):
            span = slice(start, start + self.micro_batch)
            patches = batch.patches[span] if batch.patches is not None and image_rows[span] else None
            own_seed = stable_hash(seed, distributed.rank(), start)
            parts.append(MicroBatch(image_rows[span], text_rows[span], patches, own_seed))
        return parts

    @cached_property
    def _stand_in_image(self) -> list[Tensor]:
        """Every pass runs both towers, as DDP and FSDP require. This stands in where a pass has no image."""
        return self.base.images.rows([Image.new("RGB", (32, 32))])

    @cached_property
    def _stand_in_text(self) -> list[Tensor]:
        return self.base.texts.rows(["a"])

    def _forward(self, encoder: nn.Module, part: MicroBatch) -> tuple[Tensor, Tensor]:
        towers = self.base.encoder
        image_features = towers.image.collate(part.images or self._stand_in_image, keep=part.patches)
        text_features = towers.text.collate(part.texts or self._stand_in_text) if towers.has_text else None
        with seeded(part.seed, self.runtime.device), self.runtime.autocast():
            images, texts = encoder(image_features, text_features)
        return images[: len(part.images)], texts[: len(part.texts)]

    @torch.no_grad()
    def _base_embeddings(self, parts: list[MicroBatch]) -> tuple[Tensor, Tensor]:
        images, texts = zip(*(self._forward(self.base.encoder, part) for part in parts), strict=True)
        return self.loss.content(torch.cat(images)), self.loss.content(torch.cat(texts))

    def _backward(self, parts: list[MicroBatch], outputs: list[tuple[Tensor, Tensor]], *embeddings: Tensor) -> None:
        """Carry the gradients that the loss left on the image and text embeddings into the weights."""
        grad_outputs = []
        for tower, pieces in zip(embeddings, zip(*outputs, strict=True), strict=True):
            gradient = torch.zeros_like(tower) if tower.grad is None else tower.grad
            grad_outputs.append(gradient.split([len(piece) for piece in pieces]))
        for index, (part, image_grad, text_grad) in enumerate(zip(parts, *grad_outputs, strict=True)):
            is_last = index + 1 == len(parts)
            with nullcontext() if is_last else no_sync(self.student):
                images, texts = outputs[0] if len(parts) == 1 else self._forward(self.student, part)
                self.runtime.scaler.scale((images * image_grad).sum() + (texts * text_grad).sum()).backward()
