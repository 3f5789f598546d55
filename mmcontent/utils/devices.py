"""Precisions, and moving tensors between the host and an accelerator without either waiting for the other."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU_BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")  # x86's two, and Arm's


def fastest_precision(device: torch.device) -> str:
    """`bf16` where the device multiplies in it natively, and `fp32` elsewhere."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = device.type == "cpu" and any(map(torch.cpu.get_capabilities().get, CPU_BF16_FEATURES))
    return "bf16" if has_bf16 else "fp32"


@contextmanager
def tf32(device: torch.device) -> Iterator[None]:
    """Within this block, an NVIDIA GPU multiplies fp32 matrices on its tensor cores, unless NVIDIA_TF32_OVERRIDE=0."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if device.type != "cuda" or before == "tf32":
        yield
        return
    matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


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
