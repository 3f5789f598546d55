"""What rests on other libraries' internals."""

import pytest
import torch

from mmcontent.utils.private_apis import int8_matmul, onednn_linear, onednn_pack, onednn_supports_bf16, tensor_version


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn_gives_the_linear_layer():
    generator = torch.Generator().manual_seed(0)
    inputs, weight, bias = (torch.randn(shape, generator=generator) for shape in ((2, 7, 5), (3, 7), (3,)))
    torch.testing.assert_close(onednn_linear(inputs.mT, weight, bias), inputs.mT @ weight.T + bias)
    torch.testing.assert_close(onednn_linear(inputs[0].T, weight), inputs[0].T @ weight.T)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("gelu", ["none", "tanh"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_onednn_fuses_gelu_on_a_packed_weight(dtype, gelu):
    if dtype == torch.bfloat16 and not onednn_supports_bf16():
        pytest.skip("oneDNN has no bf16 on this processor")
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 5, 40), (70, 40), (70,)
    inputs, weight, bias = (torch.randn(shape, generator=generator).to(dtype) for shape in shapes)
    expected = torch.nn.functional.gelu(inputs.float() @ weight.float().T + bias.float(), approximate=gelu)
    torch.testing.assert_close(onednn_linear(inputs, onednn_pack(weight), bias, gelu), expected.to(dtype))


def test_a_tensors_version_follows_changes_in_place():
    weight = torch.zeros(2)
    before = tensor_version(weight)
    weight.detach().add_(1)
    assert tensor_version(weight) != before


def test_an_int8_product_is_exact_at_the_extremes():
    left = torch.tensor([[127] * 64, [-127] * 64], dtype=torch.int8)
    assert int8_matmul(left, left.T).tolist() == [[64 * 127**2, -64 * 127**2], [-64 * 127**2, 64 * 127**2]]
