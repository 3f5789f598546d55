"""A tower as a list of stages, cut in two: the frozen stages, whose output can be cached, and the trained ones."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from mmcontent.encoders import kernels
from mmcontent.encoders.inputs import ImagePreprocessor, input_size
from mmcontent.encoders.int8 import Int8Linears
from mmcontent.utils import devices
from mmcontent.utils.devices import to_device
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest

T = TypeVar("T")
StageFunction = Callable[[Tensor, Tensor], Tensor]

BYTES_PER_THREAD = 10 * 2**20  # of a batch's widest activation, so that it stays in the processor's cache
MAX_BYTES = 30 * 2**20  # above 32 MiB, glibc takes fresh pages from the system for every tensor
MIN_WIDTH = 1024  # of a model's widest layer; below it, the faster CPU kernels cost more to call than they save


class Stage(NamedTuple):
    """One step of a tower.

    Attributes:
        parts: The modules and weights that it owns.
        run: Its function of a batch's values and lengths.
        fused: The same function with fused oneDNN operations, used for inference on CPUs where oneDNN multiplies.
    """

    parts: Sequence[nn.Module | nn.Parameter]
    run: StageFunction
    fused: StageFunction | None = None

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
    can_drop: bool = True  # false if blocks infer a patch's position from its index


class Features(NamedTuple):
    """A batch for a tower's stages. `Tower.collate` makes one.

    Attributes:
        values: Pixels, token ids or activations, `[batch, ...]`.
        lengths: Where each row's padding starts, `[batch]`.
        tokens: For pixels with patch dropout, the indices of the tokens that go on after the stem, `[batch, kept]`.
    """

    values: Tensor
    lengths: Tensor
    tokens: Tensor | None = None

    @classmethod
    def collate(cls, rows: Sequence[Tensor], device: torch.device) -> "Features":
        """Pad rows into a batch on `device`, with activations in fp32."""
        if not all(row.is_cpu for row in rows):
            rows = [to_device(row, device) for row in rows]
        values = to_device(_padded(rows, device), device)
        lengths = to_device(torch.tensor([len(row) for row in rows]), device)
        return cls(values.float() if values.is_floating_point() else values, lengths)


@dataclass
class Tower:
    """An image or text encoder as stages: a stem, the blocks, a final norm with any fixed pooling, and the head.

    Attributes:
        prepare: From one image to pixels, or from one text to token ids.
        settings: Everything but the weights that shapes the activations, as JSON-like values.
        causal: Whether rows end at their end token, so that padding changes nothing.
        splits: If false, the last stage runs the whole tower, and the others only group its weights.
        layout: For an image tower whose blocks pass on patch tokens.
        cut: `stages[:cut]` are frozen.
        recompute: Whether trained stages use activation checkpointing.
        adapter: The adapter of `tune=clap`, which follows the head.
        styles: A head for each style property.
        space: Which space the tower embeds into: 0 for content, or a style property's, counting from 1.
        precision: The precision of `run_frozen` and `embed`. The head runs in fp32 regardless.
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
        """The text tower of an image-only model: it has no stages, and refuses any text."""
        return cls([], _refuse_text, None)

    @property
    def blocks(self) -> list[Stage]:
        return self.stages[1:-2]

    @property
    def frozen(self) -> list[Stage]:
        """The stages whose output can be cached."""
        return self.stages[: self.cut] if self.splits or self.cut == len(self.stages) else []

    @property
    def device(self) -> torch.device:
        weights = (parameter for stage in self.stages for parameter in stage.parameters())
        return next((parameter.device for parameter in weights), torch.device("cpu"))

    @cached_property
    def input_size(self) -> tuple[int, int]:
        """The height and width of the pixels that an image tower takes."""
        return input_size(self.prepare)

    @property
    def patches(self) -> int | None:
        """How many patch tokens the trained stages see, or None if they cannot run on fewer."""
        return self.layout.patches if self.layout and self.layout.can_drop and self.has_tokens_at_cut else None

    @property
    def has_tokens_at_cut(self) -> bool:
        """Whether the frozen stages end before the patch tokens are pooled."""
        return self.layout is not None and len(self.frozen) <= len(self.stages) + self.layout.last_stage

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for stage in self.stages for parameter in stage.parameters()]

    def collate(self, rows: Sequence[Tensor], patches: Tensor | None = None) -> Features:
        """A batch for the trained stages. For patch dropout, `patches`, `[batch, kept]`, lists those that stay."""
        if patches is None:
            return Features.collate(rows, self.device)
        if self.layout is None or self.patches is None:
            raise UserError("This model cannot drop patches in the layers that train. Train with all patches.")
        prefix = torch.arange(self.layout.prefix, device=patches.device).expand(len(patches), -1)
        tokens = torch.cat([prefix, patches + self.layout.prefix], dim=1)
        if rows[0].ndim == 3:  # pixels, which have no tokens until the stem has run
            return Features.collate(rows, self.device)._replace(tokens=to_device(tokens, self.device))
        kept = [row.index_select(0, to_device(index, row.device)) for row, index in zip(rows, tokens, strict=True)]
        return Features.collate(kept, self.device)

    def run_frozen(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The output of the frozen stages, one row for each input, rounded to fp16 as the cache stores it."""
        if not self.frozen:
            return list(inputs)
        batches = self._infer(lambda tower, batch: tower._run(tower.frozen, batch), inputs, runs_blocks=True)
        rows = [row for batch in batches for row in _rounded(batch)]
        if self.causal and rows[0].ndim == 2:
            return [row[: len(ids)] for row, ids in zip(rows, inputs, strict=True)]
        return rows

    def embed(self, rows: Sequence[Tensor]) -> Tensor:
        """Unit embeddings on the CPU, without gradients, from the output of `run_frozen`."""
        return torch.cat(self._infer(Tower.run_trained, rows, self._has_trained_blocks)).cpu()

    def embed_with_patches(self, rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """As `embed`, and the patch tokens in fp16. It needs `has_tokens_at_cut`."""
        embeddings, patches = zip(*self._infer(Tower.run_with_patches, rows, runs_blocks=True), strict=True)
        return torch.cat(embeddings).cpu(), torch.cat(patches).half().cpu()

    def run_trained(self, features: Features) -> Tensor:
        """Unit embeddings with gradients, `[batch, width]` in fp32, from a batch of `run_frozen`'s rows."""
        return self.run_spaces(features)[self.space]

    def run_whole(self, features: Features) -> Tensor:
        """Unit embeddings with gradients, from pixels or token ids."""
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
        """A hash of everything that shapes the output of `run_frozen` for a given file or token ids."""
        tensors: list[Tensor] = [parameter for stage in self.frozen for parameter in stage.parameters()]
        if not self.splits:  # such towers may have batch statistics
            modules = [part for stage in self.frozen for part in stage.parts if isinstance(part, nn.Module)]
            tensors += [buffer for module in modules for buffer in module.buffers()]
        precision = f"{self.precision} stored as fp16"
        return digest(fingerprint(tensors), len(self.frozen), self.settings, precision, self.device.type)

    def _run(self, stages: Sequence[Stage], features: Features) -> Tensor:
        values, lengths, tokens = features
        if values.dtype == torch.uint8 and isinstance(self.prepare, ImagePreprocessor):
            values = self.prepare.normalize(values)
        by_onednn = self._trains_by_onednn()
        for stage in stages:
            run = partial(kernels.train_by_onednn, stage.run) if by_onednn else stage.run
            if self.recompute and torch.is_grad_enabled():
                # The re-entrant form would drop the gradients, since the frozen input needs none.
                values = checkpoint(run, values, lengths, use_reentrant=False)
            else:
                values = run(values, lengths)
            if tokens is not None:  # the batch was of pixels, and this stage was the stem
                values = values.take_along_dim(tokens.unsqueeze(2), dim=1)
                tokens = None
        return values

    def _run_to_spaces(self, stages: Sequence[Stage], features: Features) -> list[Tensor]:
        """Style heads read the content head's input, because that head learns to drop style."""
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

    def _infer(self, run: Callable[["Tower", Features], T], rows: Sequence[Tensor], runs_blocks: bool) -> list[T]:
        """Apply `run` without gradients, to as many rows at a time as fit a CPU's cache or a GPU's memory."""
        size = len(rows)
        if runs_blocks and self.layout and self.device.type == "cpu":
            tokens = self.layout.prefix + self.layout.patches
            row_bytes = devices.DTYPES[self.precision].itemsize * tokens * self._widest_layer
            size = max(1, min(MAX_BYTES, BYTES_PER_THREAD * torch.get_num_threads()) // row_bytes)
        with self._for_inference() as tower:
            while True:
                try:
                    return [run(tower, self.collate(rows[start : start + size])) for start in range(0, len(rows), size)]
                except torch.OutOfMemoryError:
                    if size == 1:
                        raise
                    size //= 2

    @contextmanager
    def _for_inference(self) -> Iterator["Tower"]:
        """Yield this tower with the fastest form of each stage for its device and precision."""
        is_wide_on_cpu = self.device.type == "cpu" and self._widest_layer >= MIN_WIDTH
        is_float32 = devices.DTYPES[self.precision] == torch.float32
        has_onednn = {"fp32": kernels.prefers_onednn(), "bf16": devices.has_onednn_bf16()}.get(self.precision)
        runs = [stage.fused if stage.fused and is_wide_on_cpu and has_onednn else stage.run for stage in self.stages]
        if self.splits and self.precision == "int8":
            runs[1:-2] = [partial(_run_in_int8, run) for run in runs[1:-2]]
        if self.splits and self.precision == "bf16":
            runs[1:-1] = [partial(_run_in_bf16, run) for run in runs[1:-1]]
        if self.splits and not is_float32:
            runs[-1] = partial(_run_in_fp32, runs[-1])
        with (
            devices.inference(self.device, self.precision),
            kernels.CpuKernels() if is_wide_on_cpu and is_float32 else nullcontext(),
        ):
            yield replace(self, stages=[Stage(stage.parts, run) for stage, run in zip(self.stages, runs, strict=True)])

    def _trains_by_onednn(self) -> bool:
        """Whether the pass under way trains wide blocks in fp32, on a processor where oneDNN is faster."""
        if torch.compiler.is_compiling() or not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return False
        if not (self._has_trained_blocks and kernels.prefers_onednn()):
            return False
        return self.device.type == "cpu" and self._widest_layer >= MIN_WIDTH

    @property
    def _has_trained_blocks(self) -> bool:
        return bool(self.stages[self.cut : -2])

    @property
    def _widest_layer(self) -> int:
        return max((len(one) for block in self.blocks[:1] for one in block.parameters() if one.ndim), default=1)


def fingerprint(tensors: Sequence[Tensor]) -> str:
    """A hash of the tensors' values."""
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(tensor.detach().cpu().contiguous().numpy().data)
    return hasher.hexdigest()[:32]


def _run_in_int8(run: StageFunction, values: Tensor, lengths: Tensor) -> Tensor:
    with Int8Linears():
        return run(values, lengths)


def _run_in_bf16(run: StageFunction, values: Tensor, lengths: Tensor) -> Tensor:
    """Autocast alone would keep the residual stream in fp32, and convert it for every layer."""
    return run(values.bfloat16(), lengths)


def _run_in_fp32(run: StageFunction, values: Tensor, lengths: Tensor) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return run(values.float(), lengths)


def _rounded(values: Tensor) -> Tensor:
    """Round to fp16 wherever that has the range."""
    half = values.half()
    return torch.where(half.isfinite(), half, values.float())


def _padded(rows: Sequence[Tensor], device: torch.device) -> Tensor:
    """Rows in fp16 cross to an accelerator as they are. On the CPU, one copy both pads them and widens them."""
    dtypes = {row.dtype for row in rows}
    lengths = {len(row) for row in rows}
    widens = len(dtypes) > 1 or (dtypes == {torch.float16} and device.type == "cpu")
    dtype = torch.float32 if widens else rows[0].dtype
    if not rows[0].is_cpu:
        alike = [row.to(dtype) for row in rows]
        return torch.stack(alike) if len(lengths) == 1 else pad_sequence(alike, batch_first=True)
    shape = (len(rows), max(lengths), *rows[0].shape[1:])
    values = torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")
    if len(lengths) > 1:
        values.zero_()
    for index, row in enumerate(rows):
        values[index, : len(row)] = row
    return values


def _refuse_text(text: str) -> Tensor:
    raise UserError("The model is image-only, and cannot read text. Use pictures, or a CLIP or SigLIP model.")
