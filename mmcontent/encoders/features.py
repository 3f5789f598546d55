"""Batches of rows on their way through a tower, and picking tokens out of them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmcontent.utils.devices import to_device

Pooling = Literal["first", "last", "end"]  # the end token of a causal tower may have padding after it


class Features(NamedTuple):
    """A batch for a tower's stages.

    Attributes:
        values: Pixels, token ids or activations, `[batch, ...]`.
        lengths: Where each row's padding starts, `[batch]`.
        keep: For pixels, the patches that go on after the stem, `[batch, kept]`.
    """

    values: Tensor
    lengths: Tensor
    keep: Tensor | None = None

    @classmethod
    def collate(
        cls, rows: Sequence[Tensor], device: torch.device, keep: Tensor | None = None, prefix: int | None = None
    ) -> "Features":
        """Pad rows into a batch on `device`, with activations in fp32.

        Args:
            keep: The patches that stay, `[batch, kept]`, counted from the first patch. The others are never copied.
            prefix: With `keep`, the tower's `prefix_tokens`. Those always stay.
        """
        if not all(row.is_cpu for row in rows):
            rows = [to_device(row, device) for row in rows]
        if keep is not None:
            if prefix is None:
                raise TypeError("`keep` needs `prefix`. Tower.collate passes it.")
            if rows[0].ndim == 2:  # tokens, not pixels
                indices = to_device(_with_prefix(keep, prefix), rows[0].device)
                rows = [row.index_select(0, index) for row, index in zip(rows, indices, strict=True)]
                keep = None
        values = to_device(_padded(rows, device), device)
        lengths = to_device(torch.tensor([len(row) for row in rows]), device)
        if values.is_floating_point():
            values = values.float()
        return cls(values, lengths, None if keep is None else to_device(keep, device))


def keep_patches(tokens: Tensor, keep: Tensor, prefix: int) -> Tensor:
    """Of `tokens`, `[batch, prefix + patches, width]`, the prefix and the patches `keep`, `[batch, kept]`."""
    return tokens.take_along_dim(_with_prefix(keep, prefix).unsqueeze(2), dim=1)


def causal_mask(hidden: Tensor) -> Tensor:
    """The additive attention mask, `[tokens, tokens]`, that hides later tokens."""
    length = hidden.shape[1]
    return hidden.new_full((length, length), -torch.inf).triu(1)


def pooled_token(hidden: Tensor, lengths: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor | None]:
    """The token that is pooled, as a sequence of one, and the attention mask that says which tokens it sees."""
    if pooling == "first":
        return hidden[:, :1], None
    if pooling == "last":
        return hidden[:, -1:], None
    token = hidden.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, hidden.shape[2]))
    return token, torch.arange(hidden.shape[1], device=hidden.device) < lengths.view(-1, 1, 1, 1)


def _with_prefix(keep: Tensor, prefix: int) -> Tensor:
    leading = torch.arange(prefix, device=keep.device).expand(len(keep), -1)
    return torch.cat([leading, keep + prefix], dim=1)


def _padded(rows: Sequence[Tensor], device: torch.device) -> Tensor:
    """Half precision crosses to an accelerator as it is. On the CPU, one copy both pads and widens."""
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
