"""A tower as a list of stages, cut in two: the frozen stages, whose output can be cached, and the rest."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmcontent.encoders.features import Features, keep_patches
from mmcontent.encoders.inputs import ImagePreprocessor, Preparer
from mmcontent.encoders.kernels import inference, run_by_onednn, split_batch, trains_by_onednn
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest


class Stage(NamedTuple):
    """One step of a tower: the weights that it owns, and its function of a batch's values and lengths."""

    parts: Sequence[nn.Module | nn.Parameter]
    run: Callable[[Tensor, Tensor], Tensor]

    @classmethod
    def of(cls, *modules: nn.Module) -> "Stage":
        """The stage that calls these modules in turn."""
        chain = nn.Sequential(*modules)
        return cls(modules, lambda values, _: chain(values))

    def parameters(self) -> Iterator[nn.Parameter]:
        for part in self.parts:
            yield from part.parameters() if isinstance(part, nn.Module) else [part]


class PatchLayout(NamedTuple):
    """The tokens of an image tower, from its stem on: first the class and register tokens, then the patches."""

    patches: int
    prefix: int
    last_stage: int  # the last stage that is given all tokens, counted from the end
    norm: nn.Module | None = None  # the final norm, if that stage's input has not passed it
    can_drop: bool = True  # not if blocks tell a patch's place from its index


@dataclass
class Tower:
    """The stages are a stem, the blocks, a final norm with any fixed pooling, and the head.

    Where a tower pools one token, its last block may compute only that one.

    Attributes:
        prepare: From one image to pixels, or from one text to token ids.
        settings: Everything but the weights that shapes the activations, as JSON-like values.
        causal: Whether rows end at their end token, so that padding changes nothing.
        splits: If false, the last stage runs the whole tower, and the others only group its weights.
        layout: For an image tower whose blocks pass on patch tokens.
        cut: `stages[:cut]` are frozen.
        recompute: Whether trained stages use activation checkpointing.
        adapter: That of `tune=clap`, after the head.
        styles: A head for each style property.
        space: The one that embeds: 0 for content, or a style's, counting from 1.
        precision: That of passes without gradients. In those, the head always runs in fp32.
    """

    stages: list[Stage]
    prepare: Callable[[Any], Tensor]
    settings: Any
    causal: bool = False
    splits: bool = True
    layout: PatchLayout | None = None
    cut: int = -1
    recompute: bool = False
    adapter: nn.Module | None = None
    styles: nn.ModuleList | None = None
    space: int = 0
    precision: str = "fp32"

    @classmethod
    def without_text(cls) -> "Tower":
        """What an image-only model has for a text tower: no stages, and a refusal of any text."""
        return cls([], _refuse_text, None)

    @property
    def blocks(self) -> list[Stage]:
        return self.stages[1:-2]

    @property
    def frozen(self) -> list[Stage]:
        """The stages that can be run once and for all."""
        return self.stages[: self.cut] if self.splits or self.cut == len(self.stages) else []

    @property
    def device(self) -> torch.device:
        weights = (parameter for stage in self.stages for parameter in stage.parameters())
        return next((parameter.device for parameter in weights), torch.device("cpu"))

    @cached_property
    def input_size(self) -> tuple[int, int]:
        """The height and width of the pixels that an image tower takes."""
        return Preparer(self.prepare).input_size

    @property
    def patches(self) -> int | None:
        """How many patch tokens the trained stages see, or None if they cannot run on fewer."""
        return self.layout.patches if self.layout and self.layout.can_drop and self.has_tokens_at_cut else None

    @property
    def prefix_tokens(self) -> int:
        """The class and register tokens, which are never dropped."""
        return self.layout.prefix if self.layout else 0

    @property
    def has_tokens_at_cut(self) -> bool:
        """Whether the frozen stages end before the patch tokens are pooled."""
        return self.layout is not None and len(self.frozen) <= len(self.stages) + self.layout.last_stage

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for stage in self.stages for parameter in stage.parameters()]

    def collate(self, rows: Sequence[Tensor], keep: Tensor | None = None) -> Features:
        """A batch for the trained stages, with only the patches `keep`, `[batch, kept]`, if that is given."""
        if keep is not None and self.patches is None:
            raise UserError("This model cannot drop patches in the layers that train. Train with all patches.")
        return Features.collate(rows, self.device, keep, self.prefix_tokens)

    def run_frozen(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """What the first trained stage receives, one row for each input, rounded as the cache stores it."""
        if not self.frozen:
            return list(inputs)
        with inference(self):
            batches = [self._run(self.frozen, self.collate(part)) for part in split_batch(self, inputs)]
        rows = [row for batch in batches for row in _rounded(batch)]
        if self.causal and rows[0].ndim == 2:
            return [row[: len(ids)] for row, ids in zip(rows, inputs, strict=True)]
        return rows

    def run_trained(self, features: Features) -> Tensor:
        """Unit embeddings, `[batch, width]` in fp32, from the output of `run_frozen`."""
        return self.run_spaces(features)[self.space]

    def run_whole(self, features: Features) -> Tensor:
        """Unit embeddings from pixels or token ids, with gradients for whatever requires them."""
        return self._run_to_spaces(self.stages, features)[self.space]

    def run_spaces(self, features: Features) -> list[Tensor]:
        """As `run_trained`, for the content space and then each style space."""
        return self._run_to_spaces(self.stages[self.cut :], features)

    def run_with_patches(self, features: Features) -> tuple[Tensor, Tensor]:
        """As `run_trained`, and the patch tokens, `[batch, patches, width]`. It needs `has_tokens_at_cut`."""
        assert self.layout is not None
        tokens = self._run(self.stages[self.cut : self.layout.last_stage], features)
        spaces = self._run_to_spaces(self.stages[self.layout.last_stage :], Features(tokens, features.lengths))
        patches = tokens[:, self.layout.prefix :]
        return spaces[self.space], self.layout.norm(patches) if self.layout.norm else patches

    def frozen_fingerprint(self) -> str:
        """A hash of all that shapes the output of `run_frozen` for a given file or token ids."""
        tensors: list[Tensor] = [parameter for stage in self.frozen for parameter in stage.parameters()]
        if not self.splits:  # such towers may have batch statistics
            modules = [part for stage in self.frozen for part in stage.parts if isinstance(part, nn.Module)]
            tensors += [buffer for module in modules for buffer in module.buffers()]
        precision = f"{self.precision} stored as fp16"
        return digest(fingerprint(tensors), len(self.frozen), self.settings, precision, self.device.type)

    def _run(self, stages: Sequence[Stage], features: Features) -> Tensor:
        values, lengths, keep = features
        if values.dtype == torch.uint8 and isinstance(self.prepare, ImagePreprocessor):
            values = self.prepare.normalize(values)
        by_onednn = trains_by_onednn(self)
        for stage in stages:
            run = partial(run_by_onednn, stage.run) if by_onednn else stage.run
            if not torch.is_grad_enabled() and self.precision != "fp32" and self.splits:
                run = partial(self._run_in_half, stage)
            if self.recompute and torch.is_grad_enabled():
                # The re-entrant form would drop the gradients, since the frozen input needs none.
                values = checkpoint(run, values, lengths, use_reentrant=False)
            else:
                values = run(values, lengths)
            if keep is not None:  # the batch was of pixels, and this stage was the stem
                values = keep_patches(values, keep, self.prefix_tokens)
                keep = None
        return values

    def _run_in_half(self, stage: Stage, values: Tensor, lengths: Tensor) -> Tensor:
        if stage is self.stages[-1]:
            with torch.autocast(values.device.type, enabled=False):
                return stage.run(values.float(), lengths)
        is_bf16 = (
            self.precision == "bf16" and stage is not self.stages[0] and torch.is_autocast_enabled(values.device.type)
        )
        return stage.run(values.bfloat16() if is_bf16 else values, lengths)

    def _run_to_spaces(self, stages: Sequence[Stage], features: Features) -> list[Tensor]:
        """Style heads read what the content head reads, since that head learns to drop style."""
        head_input = self._run(stages[:-1], features)
        values = self._run(stages[-1:], Features(head_input, features.lengths))
        spaces = [self.adapter(values) if self.adapter else values]
        if self.styles:
            if not self.splits:
                head_input = values
            elif head_input.ndim == 3:
                head_input = head_input.mean(dim=1)
            spaces += [head(head_input) for head in self.styles]
        return [nn.functional.normalize(space.float(), dim=-1) for space in spaces]


def fingerprint(tensors: Sequence[Tensor]) -> str:
    """A hash of the tensors' values."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(tensor.detach().cpu().contiguous().numpy().data)
    return hasher.hexdigest()[:32]


def _rounded(values: Tensor) -> Tensor:
    """To half precision, wherever that has the range."""
    half = values.half()
    return torch.where(half.isfinite(), half, values.float())


def _refuse_text(text: str) -> Tensor:
    raise UserError("The model is image-only, and cannot read text. Use pictures, or a CLIP or SigLIP model.")
