"""Faster ways to run a model's own modules. Results differ from the library's only by rounding."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mmcontent.utils.devices import is_worth_packing, packed_linear
from mmcontent.utils.private_apis import onednn_linear

Pooling = Literal["first", "last", "end"]  # the end token of a causal tower may have padding after it

GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


@cache
def prefers_onednn() -> bool:
    """Whether oneDNN beats MKL in fp32: on AMD processors with AVX-512, which MKL leaves unused there."""
    features = torch.cpu.get_capabilities()
    is_amd = "AMD" in features.get("cpu_name", "")
    return torch.backends.mkldnn.is_available() and is_amd and bool(features.get("avx512_f"))


class CpuKernels(TorchFunctionMode):
    """For fp32 inference on this thread: a faster GELU, and linear layers by oneDNN where that is faster."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.gelu and kwargs == {"approximate": "tanh"} and args[0].dtype == torch.float32:
            return tanh_gelu(args[0])
        if function is functional.linear and prefers_onednn() and not kwargs and is_worth_packing(*args):
            return packed_linear(*args)
        return function(*args, **(kwargs or {}))


def tanh_gelu(values: Tensor) -> Tensor:
    """GELU's tanh form, by the identity (1 + tanh(u)) / 2 = sigmoid(2u). torch's sigmoid is three times as fast."""
    gate = torch.addcmul(values.new_full((), GELU_LINEAR), values, values, value=GELU_CUBIC)
    return gate.mul_(values).sigmoid_().mul_(values)


def train_by_onednn(run: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Call `run` with oneDNN computing its linear layers and their gradients. Checkpointing can repeat the call."""
    with _CpuTrainingKernels():
        return run(*inputs)


class _CpuTrainingKernels(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear and len(args) == 3 and args[0].dtype == torch.float32:
            inputs, weight, bias = args
            rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
            return _OneDnnLinear.apply(rows, weight, bias).view(*inputs.shape[:-1], len(weight))
        return function(*args, **(kwargs or {}))


class _OneDnnLinear(torch.autograd.Function):
    """`inputs @ weight.T + bias` for a matrix of inputs."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        needs_inputs, needs_weight, _ = context.needs_input_grad
        context.save_for_backward(inputs if needs_weight else None, weight if needs_inputs else None)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        needs_inputs, needs_weight, needs_bias = context.needs_input_grad
        return (
            _OneDnnLinear.apply(gradient, weight.T, None) if needs_inputs else None,
            _OneDnnLinear.apply(gradient.T, inputs.T, None) if needs_weight else None,
            gradient.sum(dim=0) if needs_bias else None,
        )


def causal_mask(hidden: Tensor) -> Tensor:
    """The additive attention mask, `[tokens, tokens]`, that hides later tokens."""
    length = hidden.shape[1]
    return hidden.new_full((length, length), -torch.inf).triu(1)


def pooled_token(hidden: Tensor, lengths: Tensor, pooling: Pooling) -> tuple[Tensor, Tensor | None]:
    """The token that a tower pools, `[batch, 1, width]`, and a mask of the tokens that it attends to.

    The last block needs to compute only this token.
    """
    if pooling == "first":
        return hidden[:, :1], None
    if pooling == "last":
        return hidden[:, -1:], None
    token = hidden.gather(1, (lengths - 1).view(-1, 1, 1).expand(-1, 1, hidden.shape[2]))
    return token, torch.arange(hidden.shape[1], device=hidden.device) < lengths.view(-1, 1, 1, 1)
