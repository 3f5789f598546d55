"""What rests on other libraries' internals, and what changes their settings for a while."""

import pytest
import torch

from mmcontent.utils.compat import onednn_linear
from mmcontent.utils.devices import tf32


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn_gives_the_linear_layer():
    generator = torch.Generator().manual_seed(0)
    inputs, weight, bias = (torch.randn(shape, generator=generator) for shape in ((2, 7, 5), (3, 7), (3,)))
    torch.testing.assert_close(onednn_linear(inputs.mT, weight, bias), inputs.mT @ weight.T + bias)
    torch.testing.assert_close(onednn_linear(inputs[0].T, weight), inputs[0].T @ weight.T)


def test_tf32_is_on_only_within_its_block_and_for_a_gpu():
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    with tf32(torch.device("cpu")):
        assert matmul.fp32_precision == before
    with pytest.raises(ZeroDivisionError), tf32(torch.device("cuda")):
        with tf32(torch.device("cuda")):
            pass
        assert matmul.fp32_precision == "tf32" != before
        raise ZeroDivisionError
    assert matmul.fp32_precision == before
