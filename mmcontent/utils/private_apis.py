"""Every use of another library's private interface. Each function says why, and has a test of its own."""

import copy
from importlib import import_module
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from torch import Tensor

TYPICAL_ROWS = 1024  # tokens in a batch, by which oneDNN chooses a layout; any other number works with it too


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    """`torch.nn.functional.linear` by oneDNN, on the CPU and without gradients, with an optional fused GELU.

    torch gives fp32 products to MKL. Its public way to oneDNN copies both input and output, which costs the gain, so
    this calls the operator that torch's compiler uses.
    """
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "gelu" if gelu else "none", [], gelu or "")


def onednn_pack(weight: Tensor) -> Tensor:
    """A linear layer's weight in the layout that oneDNN multiplies by, as torch's compiler prepares it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)


def onednn_supports_bf16() -> bool:
    """Whether `onednn_linear` takes bf16 here. torch's compiler asks the same private operator."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def int8_matmul(left: Tensor, right: Tensor) -> Tensor:
    """The exact product of two int8 matrices, in int32. torch has no public operator for it."""
    return torch._int_mm(left, right)


def save_on_any_rank(model: Any, folder: str | Path) -> None:
    """A transformers model's `save_pretrained`, in whichever process calls it.

    Under a launcher, transformers silently writes nothing outside the first process, and no argument changes that.
    """
    writer = copy.copy(model)  # shares the weights, and leaves the caller's model as it is
    writer.should_save_on_this_rank = lambda is_main_process: True
    writer.save_pretrained(folder)


def tensor_version(tensor: Tensor) -> int:
    """A number that changes whenever the tensor is changed in place. torch counts this for autograd, privately."""
    return 0 if tensor.is_inference() else tensor._version


def download_converted_weights(repo: str) -> None:
    """Cache the safetensors that the hub's bot keeps in a pull request of a repository whose weights are pickled.

    transformers does this inside `from_pretrained`, but only for the revision `main`, and not for a pinned commit.
    """
    if not huggingface_hub.constants.HF_HUB_OFFLINE:
        import_module("transformers.safetensors_conversion").auto_conversion(repo)
