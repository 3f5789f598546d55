"""Every family against its stock library, and the encoder as a module in someone else's loop."""

import copy
import pickle

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, normalize
from torch.utils.flop_counter import FlopCounterMode

import mmcontent
from mmcontent import Model, UserError
from mmcontent.encoders import kernels
from mmcontent.utils import devices
from support.helpers import noise_image
from support.stock import IMAGES, TEXTS, stock_embeddings

KINDS = ["tiny:clip", "tiny:siglip", "siglip2", "vit", "timm", "resnet", "worldwide", "registers"]
IMAGE_ONLY = ["dinov2", "dinov2-registers", "dinov3"]


def pixels_of(encoder, images=IMAGES):
    return torch.stack([encoder.preprocess(image) for image in images])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_embeddings_equal_the_stock_librarys_at_every_cut(models, encoder_of, kind):
    encoder = encoder_of(kind)
    for mode, tolerance in (("full", 3e-6), ("last:1", 1e-3), ("head", 1e-3), ("frozen", 1e-3)):
        model = Model.of(encoder.tune(mode))
        ours = model.embed_images(IMAGES), model.embed_texts(TEXTS)
        torch.testing.assert_close(ours, stock_embeddings(models(kind)), atol=tolerance, rtol=0)
        alone = Model.of(encoder, cache=False).embed_texts(TEXTS[1])
        torch.testing.assert_close(alone, ours[1][1:2], atol=tolerance, rtol=0)
    assert [encoder.is_truncated(text) for text in TEXTS] == [False, False, True]
    encoder.tune("full")
    frozen = {name for name, weight in encoder.library_model.named_parameters() if not weight.requires_grad}
    assert frozen == set(encoder.logit_parameters())


@pytest.mark.parametrize("kind", IMAGE_ONLY)
def test_an_image_only_model_embeds_trains_and_saves_as_its_library_does(models, encoder_of, tmp_path, kind):
    def stock(folder):
        inputs = transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt")
        return transformers.AutoModel.from_pretrained(folder)(**inputs)

    encoder = encoder_of(kind)
    model = Model.of(encoder, cache=False)
    expected = stock(models(kind))
    embeddings, patches = model.embed_with_patches(IMAGES)
    for ours in (embeddings, model.embed_images(IMAGES)):
        torch.testing.assert_close(ours, normalize(expected.pooler_output), atol=1e-3, rtol=0)
    torch.testing.assert_close(patches.float(), expected.last_hidden_state[:, -16:], atol=1e-2, rtol=0)
    assert not model.has_text
    with pytest.raises(UserError, match="image-only"):
        model.embed_texts("a mug")

    images, texts = encoder.tune("full")(IMAGES)
    (images[0] @ images[1]).backward()
    assert texts.shape == (0, 32)
    assert all(weight.grad is not None for weight in encoder.trained_parameters().values())
    torch.optim.SGD(encoder.trained_parameters().values(), lr=0.1).step()
    encoder.save_stock(tmp_path)
    saved = normalize(stock(tmp_path).pooler_output)
    torch.testing.assert_close(encoder.encode_image(IMAGES), saved, atol=1e-5, rtol=0)
    assert (saved - images).abs().max() > 0.01


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip", "vit", "timm"])
def test_the_towers_have_the_stock_gradient_for_less_work(encoder_of, kind):
    encoder = encoder_of(kind).tune("full")
    pixels = pixels_of(encoder, map(noise_image, range(3)))
    texts = ["a red mug with blue dots", "fish", "a car"]
    model = encoder.library_model
    tokenizer = encoder.processor.tokenizer

    def stock_pass():
        if encoder.library == "open_clip":
            return model.encode_image(pixels), model.encode_text(tokenizer(texts))
        output = model(tokenizer(texts, padding="max_length", return_tensors="pt")["input_ids"], pixels)
        return output.image_embeds, output.text_embeds

    gradients = []
    work = []
    for run in (lambda: encoder(pixels, texts), stock_pass):
        with FlopCounterMode(display=False) as counter:
            image_rows, text_rows = map(normalize, run())
        loss = cross_entropy(10 * image_rows @ text_rows.T, torch.arange(3))
        each = torch.autograd.grad(loss, list(encoder.trained_parameters().values()))
        gradients.append(torch.cat([one.flatten() for one in each]))
        work.append(counter.get_total_flops())
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()
    assert work[0] < 0.85 * work[1]


def test_the_encoder_learns_in_a_plain_loop_and_a_copy_does_not_follow():
    encoder = mmcontent.load_encoder("tiny:siglip", tune="last:1", tune_text="frozen").train()
    before = copy.deepcopy(encoder)
    pixels = pixels_of(encoder, map(noise_image, range(3)))
    names = ["red", "blue", "green"]
    optimizer = torch.optim.Adam(encoder.parameters(), lr=3e-3)
    for _ in range(25):
        images, texts = encoder(pixels, names)
        loss = cross_entropy(20 * images @ texts.T, torch.arange(3))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert (images @ texts.T).argmax(dim=1).tolist() == [0, 1, 2]
    assert torch.equal(before.encode_text(names), texts)
    torch.testing.assert_close(before.encode_image(IMAGES), stock_embeddings("tiny:siglip")[0])
    restored = pickle.loads(pickle.dumps(encoder))
    assert torch.equal(restored.encode_image(pixels), encoder.encode_image(pixels))
    assert restored.image.cut == encoder.image.cut


def test_pixels_may_be_bytes_or_floats_and_get_gradients(encoder_of):
    encoder = encoder_of("tiny:clip")
    raw = torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pixels = encoder.processor.image_processor(raw, return_tensors="pt")["pixel_values"].requires_grad_()
    embeddings = encoder.encode_image(pixels)
    torch.testing.assert_close(encoder.encode_image(raw), embeddings)
    assert torch.autograd.grad(embeddings[0, 0], pixels)[0][0].abs().sum() > 0
    with pytest.raises(UserError, match=r"\['batch', 3, 32, 32\], not \[2, 3, 16, 32\]"):
        encoder.encode_image(raw[:, :, :16])


@pytest.mark.parametrize("mode", ["full", "last:1", "head"])
def test_fresh_views_enter_as_bytes_beside_ordinary_images(encoder_of, mode):
    encoder = encoder_of("tiny:siglip").tune(mode)
    view = torch.randint(0, 256, (3, *encoder.image.input_size), dtype=torch.uint8)
    activations = Model.of(encoder).images
    loaded = activations.load([view, IMAGES[0]])
    assert [(one.key, one.values.dtype) for one in loaded] == [(None, torch.uint8)] * 2
    pixels = encoder.processor.image_processor([view, IMAGES[0]], return_tensors="pt")["pixel_values"]
    expected = normalize(encoder.library_model.get_image_features(pixels).pooler_output)
    ours = encoder.image.run_trained(encoder.image.collate(activations.finish(loaded)))
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("kind", "prefix"), [("tiny:clip", 1), ("tiny:siglip", 0), ("dinov2-registers", 3)])
@pytest.mark.parametrize("mode", ["full", "last:1"])
def test_dropping_patches_equals_cutting_them_out_of_the_stock_model(encoder_of, kind, prefix, mode):
    encoder = encoder_of(kind).tune(mode)
    tower = encoder.image
    keep = torch.tensor([[0, 5, 9], [15, 2, 3]])
    ours = tower.run_trained(tower.collate(Model.of(encoder, cache=False).images.rows(IMAGES), keep))

    def cut_out(_, inputs):
        tokens = inputs[0]
        assert tokens.shape[1] == prefix + tower.patches
        kept = [torch.cat([row[:prefix], row[prefix:][index]]) for row, index in zip(tokens, keep, strict=True)]
        return torch.stack(kept), *inputs[1:]

    model = encoder.library_model
    tower.blocks[0 if mode == "full" else -1].parts[0].register_forward_pre_hook(cut_out)
    expected = getattr(model, "get_image_features", model)(pixels_of(encoder)).pooler_output
    torch.testing.assert_close(ours, normalize(expected), atol=1e-3, rtol=0)


def test_a_tower_says_when_it_cannot_drop_patches(encoder_of):
    assert encoder_of("tiny:siglip").tune("head").image.patches == 64
    for kind, mode in (("tiny:clip", "head"), ("tiny:siglip", "frozen"), ("dinov3", "last:1"), ("resnet", "full")):
        tower = encoder_of(kind).tune(mode).image
        assert tower.patches is None
        with pytest.raises(UserError, match="cannot drop patches"):
            tower.collate([torch.zeros(4, 4)], torch.tensor([[0]]))


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip"])
@pytest.mark.parametrize("mode", ["head", "last:2", "frozen"])
def test_patch_tokens_are_the_stock_models(encoder_of, kind, mode):
    encoder = encoder_of(kind).tune(mode)
    vision = encoder.library_model.vision_model
    output = vision(pixels_of(encoder), output_hidden_states=True)
    expected = vision.post_layernorm(output.hidden_states[-2][:, 1:]) if "clip" in kind else output.last_hidden_state
    embeddings, patches = Model.of(encoder, cache=False).embed_with_patches(IMAGES, batch_size=1)
    torch.testing.assert_close(patches.float(), expected, atol=1e-2, rtol=0)
    torch.testing.assert_close(embeddings, stock_embeddings(kind)[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip", "vit"])
def test_texts_are_equal_if_the_model_cannot_tell_them_apart(encoder_of, kind):
    key = encoder_of(kind).text_key
    assert key("A Red  mug") == key("a red mug") != key("a blue mug")
    assert key("a red mug " * 60 + "on ice") == key("a red mug " * 60 + "in a box")


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
def test_the_fast_routes_on_a_cpu_change_only_the_rounding(encoder_of, monkeypatch, onednn):
    monkeypatch.setattr("mmcontent.encoders.tower.MIN_WIDTH", 1)
    monkeypatch.setattr("mmcontent.encoders.tower.MAX_BYTES", 1)
    monkeypatch.setattr(devices, "MIN_PACKED", 1)
    monkeypatch.setattr(kernels, "prefers_onednn", lambda: onednn)
    model = Model.of(encoder_of("tiny:siglip").tune("full"))
    with torch.profiler.profile() as profile:
        ours = model.embed_images(IMAGES), model.embed_texts(TEXTS)
    calls = {event.key: event.count for event in profile.key_averages()}
    torch.testing.assert_close(ours, stock_embeddings("tiny:siglip"), atol=3e-6, rtol=0)
    assert "aten::gelu" not in calls
    assert ("mkldnn::_linear_pointwise" in calls) == onednn
    assert calls.get("aten::sigmoid_", 0) == (3 if onednn else 8)  # two heads and one block are not fused
    assert calls["aten::conv2d"] == len(IMAGES)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip", "vit"])
@pytest.mark.parametrize("mode, recompute", [("full", False), ("full", True), ("last:1", False)])
def test_training_by_onednn_gives_torchs_own_gradient(encoder_of, monkeypatch, kind, mode, recompute):
    monkeypatch.setattr("mmcontent.encoders.tower.MIN_WIDTH", 1)
    encoder = encoder_of(kind).tune(mode).trainable_copy(recompute)
    pixels = pixels_of(encoder, map(noise_image, range(3)))
    gradients = []
    for onednn in (False, True):
        monkeypatch.setattr(kernels, "prefers_onednn", lambda onednn=onednn: onednn)
        images, texts = encoder(pixels, ["a red mug with blue dots", "fish", "a car"])
        loss = cross_entropy(10 * images @ texts.T, torch.arange(3))
        with torch.profiler.profile() as profile:
            each = torch.autograd.grad(loss, list(encoder.trained_parameters().values()))
        assert ("mkldnn::_linear_pointwise" in {event.key for event in profile.key_averages()}) == onednn
        gradients.append(torch.cat([one.flatten() for one in each]))
    assert (gradients[1] - gradients[0]).norm() < 1e-5 * gradients[0].norm()


def test_the_fast_gelu_holds_far_from_zero():
    values = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([-1e20, -1e4, 1e4, 1e20])])
    torch.testing.assert_close(kernels.tanh_gelu(values), torch.nn.functional.gelu(values, approximate="tanh"))


def test_a_batch_that_does_not_fit_in_memory_is_split(encoder_of, pictures):
    model = Model.of(encoder_of("tiny:clip"), cache=False)
    expected = model.embed_images(pictures)

    def fit_three(_, inputs):
        if len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    model.encoder.library_model.vision_model.embeddings.register_forward_pre_hook(fit_three)
    torch.testing.assert_close(model.embed_images(pictures), expected, atol=1e-3, rtol=0)
