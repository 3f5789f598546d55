"""All that reaches past another library's public interface. Each function says why, and has a test of its own."""

import torch
from torch import Tensor


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` by oneDNN, on the CPU and without gradients.

    torch gives fp32 products to MKL. Its public way to oneDNN copies both input and output, which costs the gain, so
    this calls the operator that torch's compiler uses.
    """
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
