"""Moving tensors between the host and an accelerator, without either waiting for the other."""

import torch
from torch import Tensor

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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
