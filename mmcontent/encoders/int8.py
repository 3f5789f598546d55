"""`precision="int8"`: linear layers as products of 8-bit integers, with no calibration data.

Rounding to 8 bits loses most where a few channels are far larger than the rest, as they are in vision transformers. So
inputs and weights are first multiplied by the same Hadamard matrix, which spreads those channels over their neighbours
and leaves the product unchanged (QuaRot; Ashkboos et al., 2024). Each token and each output channel has its own scale,
so an embedding does not depend on its batch.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mmcontent.utils.devices import lasting_copy
from mmcontent.utils.private_apis import int8_matmul

GROUP = 32  # channels that are mixed with each other; 256 is barely more accurate, and a quarter slower
HADAMARD = reduce(torch.kron, [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * 5) / GROUP**0.5
LARGEST = 127


class Int8Linears(TorchFunctionMode):
    """Within this block and on this thread, linear layers run in int8. It is for inference on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_layer = function is functional.linear and not kwargs and isinstance(args[1], nn.Parameter)
        if is_layer and args[1].shape[1] % GROUP == 0:
            return self._linear(*args)
        return function(*args, **(kwargs or {}))

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if inputs is not self._inputs:  # query, key and value have one input
            self._inputs = inputs
            self._tokens, self._token_scales = quantize(inputs)
        channels, channel_scales = lasting_copy(weight, "int8", quantize)
        sums = int8_matmul(self._tokens, channels.T)
        output = sums.view(torch.float32).copy_(sums).mul_(self._token_scales)  # in place, to stay in the CPU's cache
        torch.addcmul(output.new_zeros(()) if bias is None else bias, output, channel_scales.T, out=output)
        return output.view(*inputs.shape[:-1], len(weight))


def quantize(values: Tensor) -> tuple[Tensor, Tensor]:
    """From `[..., width]` to rotated rows in int8, `[rows, width]`, and the scale of each, `[rows, 1]`."""
    rows = (values.reshape(-1, GROUP) @ HADAMARD).view(-1, values.shape[-1])
    scales = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).clamp_(min=1e-12) / LARGEST
    return rows.mul_(1 / scales).round_().to(torch.int8), scales
