"""One training step, from a batch to updated weights.

A contrastive loss needs the embeddings of the whole batch at once, but not their graphs. So a batch that does not fit
in memory is embedded in micro-batches without graphs, the loss gives the gradient of each embedding, and a second pass
over each micro-batch carries those into the weights. This is gradient caching (Gao et al., 2021). The gradient is that
of the whole batch, for any micro-batch and any number of processes.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.model import Model
from mmcontent.losses.gather import Embeddings, all_reduce_sum
from mmcontent.losses.instance import InstanceLoss
from mmcontent.sampling.dataset import Batch
from mmcontent.training import parallel
from mmcontent.training.memory import micro_batch
from mmcontent.training.monitor import StepMetrics, geometry
from mmcontent.training.optimizers import encoder_optimizer, loss_optimizer, parameter_groups, schedule, step_unless
from mmcontent.utils import distributed
from mmcontent.utils.devices import DTYPES, choose_precision, seeded, to_device
from mmcontent.utils.hashing import stable_hash


class TrainingStep:
    """Holds the encoder that trains, the loss and their optimizers. Calling it takes one step.

    Args:
        base: The model that training starts from. It stays as it is, and runs the frozen layers.
        loss: The loss, on the model's device.
        steps: The length of the run.
        settings: The trainer's part of the recipe, with every default filled in.
    """

    def __init__(self, base: Model, loss: InstanceLoss, steps: int, settings: TrainingSettings) -> None:
        self.base = base
        self.loss = loss
        self.steps = steps
        self.settings = settings
        self.device = base.encoder.image.device
        self.precision = choose_precision(self.device, settings.train.precision)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.encoder = base.encoder.trainable_copy(settings.train.checkpoint_activations)
        groups = parameter_groups(self.encoder, settings.train)
        with self._autocast():
            self.micro_batch = micro_batch(settings, self.encoder, base)
        if settings.train.compile:
            self.encoder.compile()
        self.model = parallel.distribute(self.encoder, self.device)
        self.optimizers = [encoder_optimizer(self.encoder, groups), loss_optimizer(loss, settings.train.lr)]

    def __call__(self, batch: Batch, step: int, before_update: Callable[[], None]) -> StepMetrics:
        """Train on this process's part of a batch. No value is read back from the device, so a GPU never waits."""
        train = self.settings.train
        world_size = distributed.world_size()
        for optimizer in self.optimizers:
            optimizer.zero_grad()

        # 1. Run the frozen layers, or take their output from the cache. Each distinct text is encoded once.
        image_rows = self.base.images.finish([view.item for view in batch.images])
        distinct = {words: row for row, words in enumerate(dict.fromkeys(view.item for view in batch.texts))}
        text_rows = self.base.texts.finish(self.base.texts.load(list(distinct))) if distinct else []
        row_of_text = to_device(torch.tensor([distinct[view.item] for view in batch.texts]).long(), self.device)

        # 2. Split the batch. All processes make equally many passes, as DDP and FSDP require.
        counts = distributed.on_all(lambda: (len(image_rows), len(text_rows)))
        starts = range(0, max(map(max, counts)), self.micro_batch)

        def embed(encoder: nn.Module, start: int) -> tuple[Tensor, Tensor]:
            rows = slice(start, start + self.micro_batch)
            patches = torch.from_numpy(batch.patches[rows]) if batch.patches is not None and image_rows[rows] else None
            seed = stable_hash(stable_hash(self.settings.seed, step), distributed.rank(), start)
            with seeded(seed, self.device), self._autocast():  # both passes over a micro-batch drop the same units
                return self._forward(encoder, image_rows[rows], text_rows[rows], patches)

        # 3. Embed it with the trained layers. Only the first micro-batch keeps its graph, and needs no second pass.
        with torch.no_grad():
            outputs = [embed(self.model, start) for start in starts[1:]]
        with parallel.syncing(self.model, len(starts) == 1):
            outputs.insert(0, embed(self.model, 0))
        images, texts = (torch.cat(pieces).detach().requires_grad_() for pieces in zip(*outputs, strict=True))

        # 4. Embed it with the base model, if a term of the loss compares the two.
        base_images = base_texts = None
        if self.loss.needs_base:
            with torch.no_grad():
                of_base = zip(*(embed(self.base.encoder, start) for start in starts), strict=True)
            base_images, base_texts = (self.loss.content(torch.cat(pieces)) for pieces in of_base)
            base_texts = base_texts[row_of_text]

        # 5. Score the embeddings against those of all processes. That leaves a gradient on each embedding.
        styles = len(self.settings.style.properties)
        image_views = Embeddings.of(images, batch.images, are_texts=False, styles=styles)
        text_views = Embeddings.of(texts[row_of_text], batch.texts, are_texts=True, styles=styles)
        loss = self.loss.score(image_views, text_views, base_images, base_texts)
        loss.total.backward()
        for parameter in self.loss.parameters():
            if parameter.grad is not None:
                parameter.grad = all_reduce_sum(parameter.grad) / world_size
        total = all_reduce_sum(loss.total) / world_size

        # 6. Carry those gradients into the weights, one micro-batch at a time. The last one averages over processes.
        image_grads = _gradient(images).split([len(some) for some, _ in outputs])
        text_grads = _gradient(texts).split([len(some) for _, some in outputs])
        for start, image_grad, text_grad in zip(starts, image_grads, text_grads, strict=True):
            with parallel.syncing(self.model, start == starts[-1]):
                some_images, some_texts = embed(self.model, start) if start else outputs[0]
                self.scaler.scale((some_images * image_grad).sum() + (some_texts * text_grad).sum()).backward()

        # 7. Clip the gradient and update the weights. If anything is not finite, all processes skip the update.
        of_encoder, of_loss = self.optimizers
        self.scaler.unscale_(of_encoder)
        before_update()
        share = schedule(step, self.steps, train.warmup)
        for group in (*of_encoder.param_groups, *of_loss.param_groups):
            group["lr"] = share * group["peak"]
        weights = [weight for group in of_encoder.param_groups for weight in group["params"]]
        norm = parallel.unsharded(nn.utils.clip_grad_norm_(weights, train.max_grad_norm or math.inf))
        is_bad = ~torch.isfinite(total + norm)
        if self.scaler.is_enabled():  # the scaler finds overflows by itself
            self.scaler.step(of_encoder)
            self.scaler.update()
        else:
            step_unless(of_encoder, is_bad)
        step_unless(of_loss, is_bad)

        spread = geometry(image_views._replace(embeddings=self.loss.content(images)))
        metrics = {"loss": total, **loss.terms, **spread, "grad_norm": norm}
        return StepMetrics(metrics, of_loss.param_groups[0]["lr"], images=sum(count for count, _ in counts))

    def _forward(
        self, encoder: nn.Module, images: Sequence[Tensor], texts: Sequence[Tensor], patches: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """DDP and FSDP need both towers to run in every pass, so a placeholder stands in where there is no row."""
        towers = self.base.encoder
        image_features = towers.image.collate(images or self._placeholder_image, patches)
        text_features = towers.text.collate(texts or self._placeholder_text) if towers.has_text else None
        of_images, of_texts = encoder(image_features, text_features)
        return of_images[: len(images)], of_texts[: len(texts)]

    @cached_property
    def _placeholder_image(self) -> list[Tensor]:
        return self.base.images.rows([Image.new("RGB", (32, 32))])

    @cached_property
    def _placeholder_text(self) -> list[Tensor]:
        return self.base.texts.rows(["a"])

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, DTYPES[self.precision], enabled=self.precision != "fp32")


def _gradient(embeddings: Tensor) -> Tensor:
    """Zeros for embeddings that no term of the loss has read."""
    return torch.zeros_like(embeddings) if embeddings.grad is None else embeddings.grad
