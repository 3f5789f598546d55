"""Faster ways to run a model's own modules. Results differ only by rounding."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mmcontent.utils import devices
from mmcontent.utils.compat import onednn_linear

if TYPE_CHECKING:
    from mmcontent.encoders.tower import Tower

BYTES_PER_THREAD = 10 * 2**20  # of a batch's widest activation, so that it stays in the processor's cache
MAX_BYTES = 30 * 2**20  # above 32 MiB, glibc takes fresh pages from the system for every tensor
MIN_WIDTH = 1024  # of a model's widest layer; below it, the calls cost more than they save

GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


class CpuKernels(TorchFunctionMode):
    """Within this block, and on this thread alone, the tanh form of GELU and linear layers take faster routes.

    Args:
        onednn: Whether oneDNN multiplies, in place of torch's default library.
    """

    def __init__(self, onednn: bool) -> None:
        super().__init__()
        self.onednn = onednn

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.gelu and kwargs == {"approximate": "tanh"} and args[0].dtype == torch.float32:
            return tanh_gelu(args[0])
        if function is functional.linear and self.onednn and not kwargs:
            return onednn_linear(*args)
        return function(*args, **(kwargs or {}))


class OneDnnLinear(torch.autograd.Function):
    """`inputs @ weight.T + bias` for a matrix of inputs, where oneDNN also computes the products of the gradients."""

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
            OneDnnLinear.apply(gradient, weight.T, None) if needs_inputs else None,
            OneDnnLinear.apply(gradient.T, inputs.T, None) if needs_weight else None,
            gradient.sum(dim=0) if needs_bias else None,
        )


class CpuTrainingKernels(TorchFunctionMode):
    """Within this block, and on this thread alone, linear layers run and record their gradients by oneDNN."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear and len(args) == 3 and args[0].dtype == torch.float32:
            inputs, weight, bias = args
            rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
            return OneDnnLinear.apply(rows, weight, bias).view(*inputs.shape[:-1], len(weight))
        return function(*args, **(kwargs or {}))


def tanh_gelu(values: Tensor) -> Tensor:
    """GELU's tanh form, by the identity (1 + tanh(u)) / 2 = sigmoid(2u). torch's sigmoid is thrice as fast."""
    gate = torch.addcmul(values.new_full((), GELU_LINEAR), values, values, value=GELU_CUBIC)
    return gate.mul_(values).sigmoid_().mul_(values)


@cache
def prefers_onednn() -> bool:
    """Whether this is an AMD processor with AVX-512, which oneDNN uses there and MKL does not."""
    features = torch.cpu.get_capabilities()
    is_amd = "AMD" in features.get("cpu_name", "")
    return torch.backends.mkldnn.is_available() and is_amd and bool(features.get("avx512_f"))


@contextmanager
def inference(tower: "Tower") -> Iterator[None]:
    """Within this block, the tower runs without gradients, by the fastest route on its device."""
    is_wide_on_cpu = tower.device.type == "cpu" and _widest_layer(tower) >= MIN_WIDTH
    with (
        devices.inference(tower.device, tower.precision),
        CpuKernels(prefers_onednn()) if tower.precision == "fp32" and is_wide_on_cpu else nullcontext(),
    ):
        yield


def trains_by_onednn(tower: "Tower") -> bool:
    """Whether the pass under way trains wide blocks in fp32, on a processor where oneDNN is the faster."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return False
    trains_blocks = bool(tower.stages[tower.cut : -2])
    return trains_blocks and tower.device.type == "cpu" and prefers_onednn() and _widest_layer(tower) >= MIN_WIDTH


def run_by_onednn(run: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`run(*inputs)` under `CpuTrainingKernels`. As a function, activation checkpointing can repeat it."""
    with CpuTrainingKernels():
        return run(*inputs)


def split_batch(tower: "Tower", rows: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    """The batch in as many parts as keep a vision transformer's activations in a CPU's cache."""
    if tower.layout is None or tower.device.type != "cpu":
        return [rows]
    row_bytes = 4 * (tower.layout.prefix + tower.layout.patches) * _widest_layer(tower)
    size = max(1, min(MAX_BYTES, BYTES_PER_THREAD * torch.get_num_threads()) // row_bytes)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _widest_layer(tower: "Tower") -> int:
    return max((len(weight) for block in tower.blocks[:1] for weight in block.parameters() if weight.ndim), default=1)
