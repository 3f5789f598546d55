"""A tower as a list of stages, cut in two: the frozen stages, whose output can be cached, and the rest."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmcontent.utils.devices import DTYPES, to_device
from mmcontent.utils.hashing import digest

Pooling = Literal["first", "last", "end"]  # the end token of a causal tower may have padding after it


class Features(NamedTuple):
    """A batch on its way through a tower. `lengths` says where each row's padding starts."""

    values: Tensor
    lengths: Tensor

    @classmethod
    def collate(cls, rows: Sequence[Tensor], device: torch.device) -> "Features":
        lengths = [len(row) for row in rows]
        if not all(row.is_cpu for row in rows):
            rows = [to_device(row, device) for row in rows]
        kinds, home = {row.dtype for row in rows}, rows[0].device
        # Half precision crosses to an accelerator as it is. On the CPU one copy both pads and widens.
        kind = torch.float32 if len(kinds) > 1 or (kinds == {torch.float16} and device.type == "cpu") else kinds.pop()
        shape, pinned = (len(rows), max(lengths), *rows[0].shape[1:]), device.type == "cuda" and home.type == "cpu"
        values = torch.empty(shape, dtype=kind, device=home, pin_memory=pinned)
        if len(set(lengths)) > 1:
            values.zero_()
        torch._foreach_copy_([target[:length] for target, length in zip(values, lengths, strict=True)], list(rows))
        values = to_device(values, device)
        return cls(values.float() if values.is_floating_point() else values, to_device(torch.tensor(lengths), device))


class Stage(NamedTuple):
    """One step of a tower: the weights it owns, and its function of values and lengths."""

    parts: Sequence[nn.Module | nn.Parameter]
    run: Callable[[Tensor, Tensor], Tensor]

    @classmethod
    def of(cls, *modules: nn.Module) -> "Stage":
        chain = nn.Sequential(*modules)
        return cls(modules, lambda values, _: chain(values))

    def parameters(self) -> Iterator[nn.Parameter]:
        for part in self.parts:
            yield from part.parameters() if isinstance(part, nn.Module) else [part]


@dataclass
class Tower:
    """The stages are a stem, the blocks, a final norm with any fixed pooling, and the head.

    Where a tower pools one token, its last block computes only that one.
    """

    stages: list[Stage]
    prepare: Callable[[Any], Tensor]  # one image to pixels, or one text to token ids
    settings: Any  # everything but the weights that shapes the activations
    causal: bool = False  # if so, rows end at their end token and padding changes nothing
    splits: bool = True  # if not, the last stage runs the whole tower, and nothing can be cached
    cut: int = -1  # stages[:cut] are frozen
    recompute: bool = False  # activation checkpointing
    adapter: nn.Module | None = None  # of `tune=clap`, after the head
    styles: nn.ModuleList | None = None  # a head for each style property
    space: int = 0  # the one that embeds: the content space, or a style's counting from 1
    precision: str = "fp32"  # of the frozen stages

    @property
    def blocks(self) -> list[Stage]:
        return self.stages[1:-2]

    @property
    def frozen(self) -> list[Stage]:
        """The stages that can be run once and for all."""
        return self.stages[: self.cut] if self.splits else []

    @property
    def device(self) -> torch.device:
        return next(self.stages[0].parameters()).device

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for stage in self.stages for parameter in stage.parameters()]

    @torch.no_grad()
    def run_frozen(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """What the first trained stage receives, one row for each input, rounded as the cache stores it."""
        if not self.frozen:
            return list(inputs)
        values, lengths = Features.collate(inputs, self.device)
        with torch.autocast(self.device.type, DTYPES[self.precision], enabled=self.precision != "fp32"):
            for stage in self.frozen:
                values = stage.run(values, lengths)
        padded = self.causal and values.ndim == 3
        return [row[: len(one)] if padded else row for row, one in zip(_rounded(values), inputs, strict=True)]

    def run_trained(self, features: Features) -> Tensor:
        """Unit embeddings, in fp32, from the output of `run_frozen`."""
        return self.run_spaces(features)[self.space]

    def run_spaces(self, features: Features) -> list[Tensor]:
        """The same in every space. Style heads read what the content head reads, since that learns to drop style."""
        values, lengths = features
        for stage in self.stages[self.cut :]:
            read = values
            if self.recompute and torch.is_grad_enabled():
                # The re-entrant form would drop the gradients, since the frozen input needs none.
                values = checkpoint(stage.run, values, lengths, use_reentrant=False)
            else:
                values = stage.run(values, lengths)
        spaces = [self.adapter(values) if self.adapter else values]
        if self.styles:
            read = values if not self.splits else read.mean(dim=1) if read.ndim == 3 else read
            spaces += [head(read) for head in self.styles]
        return [nn.functional.normalize(space.float(), dim=-1) for space in spaces]

    def frozen_fingerprint(self) -> str:
        weights = fingerprint([parameter for stage in self.frozen for parameter in stage.parameters()])
        return digest(weights, len(self.frozen), self.settings, f"{self.precision} stored as fp16", self.device.type)


def causal_mask(hidden: Tensor) -> Tensor:
    return hidden.new_full((hidden.shape[1],) * 2, -torch.inf).triu(1)


def pooled_token(hidden: Tensor, lengths: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor | None]:
    """The token that is pooled, as a sequence of one, and the attention mask that says which tokens it sees."""
    if pooling != "end":
        return hidden[:, :1] if pooling == "first" else hidden[:, -1:], None
    token = hidden.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, hidden.shape[2]))
    return token, torch.arange(hidden.shape[1], device=hidden.device) < lengths.view(-1, 1, 1, 1)


def fingerprint(tensors: Sequence[Tensor]) -> str:
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(tensor.detach().cpu().contiguous().numpy().data)
    return hasher.hexdigest()[:32]


def _rounded(values: Tensor) -> Tensor:
    """To half precision, wherever that has the range."""
    half = values.half()
    return torch.where(half.isfinite(), half, values.float())
