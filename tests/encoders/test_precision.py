"""The choice of precision, with the processor's capabilities mocked. Nothing here is timed."""

import csv

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mmcontent
from mmcontent.encoders.int8 import Int8Linears
from mmcontent.records.reading import read_records
from mmcontent.utils import devices, private_apis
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
        if function in (torch.ops.aten.addmm.default, torch.ops.aten._int_mm.default):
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


@pytest.mark.parametrize("kind", ["tiny:siglip", "vit", "timm", "resnet", "worldwide", "dinov2-registers", "dinov3"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_every_family_embeds_in_half_precision_at_any_cut(encoder_of, kind, precision):
    exact = mmcontent.Model.of(encoder_of(kind), precision="fp32")
    for mode in ("full", "last:1", "frozen"):
        model = mmcontent.Model.of(encoder_of(kind).tune(mode), precision=precision)
        assert (model.embed_images(PIXELS) * exact.embed_images(PIXELS)).sum(dim=1).min() > 0.999
        if model.has_text:
            assert (model.embed_texts("a mug") * exact.embed_texts("a mug")).sum() > 0.999
        if model.has_patches:
            patches = [one.embed_with_patches(PIXELS)[1].float() for one in (model, exact)]
            assert torch.cosine_similarity(*patches, dim=2).min() > 0.99


def test_each_precision_has_its_own_cached_rows(encoder_of):
    exact, fast = (mmcontent.Model.of(encoder_of("tiny:clip"), precision=name) for name in ("fp32", "bf16"))
    assert exact.images.folder != fast.images.folder


@pytest.fixture
def has_vnni(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_vnni": True})


@pytest.mark.parametrize("kind", ["tiny:siglip", "tiny:clip", "vit", "timm", "dinov2"])
def test_int8_is_near_fp32_whatever_the_batch_and_leaves_texts_exact(encoder_of, has_vnni, kind):
    exact, fast = (mmcontent.Model.of(encoder_of(kind), False, name) for name in ("fp32", "int8"))
    with Operations() as seen:
        images = fast.embed_images(PIXELS)
    assert torch.int32 in seen.products
    assert (images * exact.embed_images(PIXELS)).sum(dim=1).min() > 0.999
    torch.testing.assert_close(fast.embed_images(PIXELS[1]), images[1:2], atol=1e-3, rtol=0)
    assert not fast.has_text or torch.equal(fast.embed_texts("a mug"), exact.embed_texts("a mug"))


def test_int8_keeps_small_channels_and_tokens_beside_large_ones():
    """Without the rotation, the error is a quarter of the output."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 200, bias=False).requires_grad_(False)
    layer.weight[:, 0] = 0
    inputs = torch.randn(3, 64).index_fill(1, torch.tensor(0), 100) * torch.tensor([[1e-3], [1], [1e3]])
    with Int8Linears():
        found = layer(inputs)
    assert ((found - layer(inputs)).norm(dim=1) < 0.12 * layer(inputs).norm(dim=1)).all()


def test_int8_is_refused_where_it_would_be_slow(has_bf16):
    with pytest.raises(UserError, match="AVX-512 VNNI"):
        devices.choose_precision(CPU, "int8")


def test_a_run_and_a_gallery_open_under_another_precision(cli, quick, has_vnni, tmp_path):
    mmcontent.train(quick | {"train.precision": "bf16", "train.steps": 1})
    model = ["--model", quick["output"]]
    assert cli("embed", quick["data"], *model, "--out", tmp_path / "g.parquet", "--precision", "bf16").code == 0
    for precision in ("fp32", "int8"):
        answers = tmp_path / f"{precision}.csv"
        options = ["--gallery", tmp_path / "g.parquet", "--out", answers, "--no-review", "--precision", precision]
        assert cli("identify", quick["data"], *model, *options).code == 0
        guesses = [row["guess"] for row in csv.DictReader(answers.read_text("utf-8-sig").splitlines())]
        assert guesses == [record.instance for record in read_records(quick["data"])]


def test_the_fused_bf16_route_agrees_with_fp32(encoder_of, monkeypatch):
    """Where oneDNN has no bf16, plain torch stands in for its two operators."""
    calls = []
    onednn_linear = private_apis.onednn_linear

    def linear(inputs, weight, bias, gelu):
        calls.append((inputs.dtype, weight.dtype, bias.dtype, gelu))
        if private_apis.onednn_supports_bf16():
            return onednn_linear(inputs, weight, bias, gelu)
        output = torch.nn.functional.linear(inputs, weight, bias)
        return torch.nn.functional.gelu(output, approximate=gelu) if gelu else output

    if not private_apis.onednn_supports_bf16():
        monkeypatch.setattr(private_apis, "onednn_pack", torch.clone)
    exact = mmcontent.Model.of(encoder_of("tiny:siglip"), False, "fp32").embed_images(PIXELS)
    monkeypatch.setattr(private_apis, "onednn_linear", linear)
    monkeypatch.setattr(devices, "has_onednn_bf16", lambda: True)
    monkeypatch.setattr(devices, "MIN_PACKED", 1)
    monkeypatch.setattr("mmcontent.encoders.tower.MIN_WIDTH", 1)
    fast = mmcontent.Model.of(encoder_of("tiny:siglip"), False, "bf16").embed_images(PIXELS)
    assert (fast * exact).sum(dim=1).min() > 0.999
    assert {call[:3] for call in calls} == {(torch.bfloat16,) * 3}
    assert [call[3] for call in calls] == [None, None, None, None, "tanh", None] * 2
