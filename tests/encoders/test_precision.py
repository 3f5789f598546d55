"""The choice of precision, with the processor's capabilities mocked. Nothing here is timed."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mmcontent
from mmcontent.utils import devices
from mmcontent.utils.errors import UserError

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), dtype=np.uint8)


@pytest.fixture
def has_bf16(monkeypatch):
    monkeypatch.delenv(devices.LAUNCHER_PRECISION, raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})


class Operations(TorchDispatchMode):
    """The dtypes of the matrix products, and the shapes of what is converted to bf16."""

    def __init__(self):
        super().__init__()
        self.products = []
        self.converted = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten.addmm.default:
            self.products.append(result.dtype)
        if function is torch.ops.aten._to_copy.default and result.dtype == torch.bfloat16:
            self.converted.append(result.shape)
        return result


def test_the_hardware_decides(has_bf16, monkeypatch):
    assert devices.choose_precision(CPU) == "bf16"
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    assert devices.choose_precision(CPU) == "fp32"


@pytest.mark.parametrize(("capability", "expected"), [((9, 0), "bf16"), ((7, 5), "fp16"), ((6, 1), "fp32")])
def test_a_gpu_gets_what_its_tensor_cores_offer(has_bf16, monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: capability[0] >= 8)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.choose_precision(torch.device("cuda")) == expected


@pytest.mark.parametrize(("launched", "expected"), [("no", "fp32"), ("fp16", "fp16"), ("bf16", "bf16")])
def test_the_launcher_overrules_the_hardware_and_the_caller_overrules_both(has_bf16, monkeypatch, launched, expected):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched)
    assert devices.choose_precision(CPU) == expected
    assert devices.choose_precision(CPU, "fp32") == "fp32"


def test_an_unknown_precision_is_refused():
    with pytest.raises(UserError, match="no precision 'fp8'"):
        mmcontent.load("tiny:clip", precision="fp8")


@pytest.mark.parametrize("name", ["tiny:siglip", "tiny:clip"])
def test_by_default_blocks_run_on_bf16_weights_and_the_model_stays_the_same(has_bf16, name):
    exact = mmcontent.load(name, device="cpu", precision="fp32")
    model = mmcontent.load(name, device="cpu")
    model.embed_images(PIXELS)
    with Operations() as seen:
        images = model.embed_images(PIXELS)
    assert seen.products.count(torch.bfloat16) >= 10
    assert not {weight.shape for weight in model.encoder.parameters()} & set(seen.converted)
    assert images.dtype == torch.float32
    assert 0 < (images - exact.embed_images(PIXELS)).norm(dim=1).max() < 0.05
    assert 0 < (model.embed_texts("a red mug") - exact.embed_texts("a red mug")).norm() < 0.05
    assert {weight.dtype for weight in model.encoder.parameters()} == {torch.float32}
    assert model.identity == exact.identity


def test_a_weight_that_changes_gets_a_new_copy():
    layer = torch.nn.Linear(2, 1, bias=False)
    for value in (1.0, 2.0):
        torch.nn.init.constant_(layer.weight, value)
        with devices.inference(CPU, "bf16"):
            assert layer(torch.ones(1, 2)).item() == 2 * value
