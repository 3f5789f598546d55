"""Choosing the device and the precision, and moving tensors to and from an accelerator without waiting."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from mmcontent.utils import distributed, private_apis
from mmcontent.utils.errors import UserError

T = TypeVar("T")

CPU = torch.device("cpu")
# Of the activations. In int8, only the products inside linear layers are of integers.
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.float32}
CPU_BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")  # x86's two, and Arm's
LAUNCHER_PRECISION = "ACCELERATE_MIXED_PRECISION"  # set by `accelerate launch --mixed_precision`
MIN_PACKED = 2**16  # values in a weight; smaller layers gain nothing from oneDNN

_copies = WeakTensorKeyDictionary()  # of weights, each freed with its weight


def best_device() -> torch.device:
    """This process's accelerator, or else the CPU."""
    accelerator = None if distributed.on_cpu() else torch.accelerator.current_accelerator()
    if accelerator is None:
        return torch.device("cpu")
    return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", "0")))


def choose_precision(device: torch.device, precision: str = "auto") -> str:
    """Resolve a precision to `fp32`, `bf16`, `fp16` or `int8`.

    `auto` is what `accelerate launch` was given. With no launcher it is bf16 where the device computes in that
    natively, fp16 on older GPUs with tensor cores, and fp32 elsewhere.
    """
    if precision == "auto" and (launched := os.environ.get(LAUNCHER_PRECISION, "").lower()):
        precision = "fp32" if launched == "no" else launched
    if precision == "auto":
        return _fastest_precision(device)
    if precision not in DTYPES:
        raise UserError(f"There is no precision '{precision}'. Use auto, {', '.join(DTYPES)}.")
    if precision == "int8" and not (device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_vnni")):
        raise UserError("int8 runs only on a CPU with AVX-512 VNNI. Use the precision auto.")
    return precision


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"
    has_bf16 = device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, CPU_BF16_FEATURES))
    return "bf16" if has_bf16 else "fp32"


@contextmanager
def inference(device: torch.device, precision: str = "auto") -> Iterator[None]:
    """Within this block, any model runs without gradients in the given precision. Call `.float()` on its outputs.

    In bf16 or fp16, each linear or convolutional layer gets a copy of its weights in that precision, which is kept
    for the next call; autocast alone would convert them every time. The model's own fp32 weights are not changed, so
    its fingerprint and its exports do not depend on the precision.
    """
    dtype = DTYPES[choose_precision(device, precision)]
    is_half = dtype != torch.float32
    with (
        torch.no_grad(),
        torch.autocast(device.type, dtype if is_half else None, enabled=is_half),
        _HalfWeights(device.type == "cpu" and dtype == torch.bfloat16 and has_onednn_bf16())
        if is_half
        else nullcontext(),
    ):
        yield


class _HalfWeights(TorchFunctionMode):
    """On this thread, gives the layers that autocast would convert a lasting copy of their weights."""

    FUNCTIONS = (functional.linear, functional.conv2d, functional.multi_head_attention_forward)

    def __init__(self, onednn: bool) -> None:
        super().__init__()
        self.onednn = onednn

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in self.FUNCTIONS and args and torch.is_autocast_enabled(args[0].device.type):
            if function is functional.linear and self.onednn and not kwargs and is_worth_packing(*args):
                return packed_linear(*args)
            dtype = torch.get_autocast_dtype(args[0].device.type)
            convert = partial(Tensor.to, dtype=dtype)
            args = tuple(lasting_copy(one, dtype, convert) if isinstance(one, nn.Parameter) else one for one in args)
        return function(*args, **(kwargs or {}))


def has_onednn_bf16() -> bool:
    """Whether this is an x86 processor on which oneDNN multiplies in bf16."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and private_apis.onednn_supports_bf16()


def is_worth_packing(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether these arguments of a linear layer suit `packed_linear`."""
    return isinstance(weight, nn.Parameter) and weight.numel() >= MIN_PACKED and inputs.ndim > 1 and inputs.numel() > 0


def packed_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    """A linear layer by oneDNN, in autocast's precision, on a lasting copy of the weight in oneDNN's own layout.

    torch would reorder the weight on every call. `gelu` is GELU's `approximate` argument, to fuse that in as well.
    """
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
    packed = lasting_copy(weight, ("packed", dtype), lambda values: private_apis.onednn_pack(values.to(dtype)))
    return private_apis.onednn_linear(inputs.to(dtype), packed, None if bias is None else bias.to(dtype), gelu)


def lasting_copy(weight: Tensor, form: object, convert: Callable[[Tensor], T]) -> T:
    """`convert(weight)`, computed again only if the weight has changed or another `form` of it is asked for."""
    state = form, weight.data_ptr(), private_apis.tensor_version(weight)
    known_state, copy = _copies.get(weight, (None, None))
    if known_state != state:
        copy = convert(weight.detach())
        _copies[weight] = state, copy
    return copy


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait for all the work that is queued on a GPU."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


class Download:
    """Values on their way to the host. Asking for them waits only for the work that was queued before them."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.detach().to("cpu", non_blocking=values.is_cuda)
        self._arrival = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None

    def result(self) -> Tensor:
        if self._arrival:
            self._arrival.synchronize()
        return self._values


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's generators for the CPU and for `device`, and put their states back afterwards."""
    is_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
        torch.default_generator.manual_seed(seed)
        if not is_cpu:
            torch.get_device_module(device).manual_seed(seed)
        yield
