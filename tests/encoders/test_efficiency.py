import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from torch.utils.flop_counter import FlopCounterMode

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tower import Features
from mmcontent.records.reading import read_records
from support.helpers import noise_image

TEXTS = ["a red mug with blue dots", "fish", "a car"]


def stock_pass(encoder, pixels):
    if encoder.library == "open_clip":
        return encoder.library_model.encode_image(pixels), encoder.library_model.encode_text(
            encoder.processor.tokenizer(TEXTS)
        )
    ids = encoder.processor.tokenizer(TEXTS, padding="max_length", return_tensors="pt")["input_ids"]
    output = encoder.library_model(ids, pixels)
    return output.image_embeds, output.text_embeds


@pytest.mark.parametrize("kind", ["tiny:clip", "tiny:siglip", "vit", "timm"])
def test_the_towers_have_the_stock_gradient_for_less_work(models, kind):
    encoder = load_encoder(models(kind))
    encoder.tune("full")
    pixels = [encoder.image.prepare(noise_image(seed)) for seed in range(3)]
    inputs = [Features.collate(rows, torch.device("cpu")) for rows in (pixels, [*map(encoder.text.prepare, TEXTS)])]
    gradients, work = [], []
    for run in (lambda: encoder(*inputs), lambda: stock_pass(encoder, torch.stack(pixels))):
        with FlopCounterMode(display=False) as counter:
            images, texts = map(normalize, run())
        loss = torch.nn.functional.cross_entropy(10 * images @ texts.T, torch.arange(3))
        each = torch.autograd.grad(loss, list(encoder.trained_parameters().values()))
        gradients.append(torch.cat([one.flatten() for one in each]))
        work.append(counter.get_total_flops())
    assert (gradients[0] - gradients[1]).norm() < 1e-5 * gradients[1].norm()
    assert work[0] < 0.85 * work[1]


def test_a_large_jpeg_decodes_small_and_embeds_alike(catalog, tmp_path, monkeypatch):
    Image.open(read_records(catalog)[0].image).convert("RGB").resize((1600, 1200)).save(tmp_path / "large.jpg")
    model, sizes = mmcontent.load("tiny:siglip"), []
    whole = model.embed_images(Image.open(tmp_path / "large.jpg"))
    prepare = model.encoder.image.prepare
    monkeypatch.setattr(model.encoder.image, "prepare", lambda image: sizes.append(image.size) or prepare(image))
    assert (model.embed_images(tmp_path / "large.jpg") * whole).sum() > 0.9995
    assert sizes == [(200, 150)]


def test_entries_beyond_the_memory_budget_are_read_from_disk(catalog, monkeypatch):
    paths = [record.image for record in read_records(catalog)]
    expected = mmcontent.load("tiny:siglip").embed_images(paths)
    monkeypatch.setattr("mmcontent.encoders.cache.MEMORY_BYTES", 20_000)
    monkeypatch.setattr(Activations, "_prepare", None)
    model = mmcontent.load("tiny:siglip")
    assert all(torch.equal(model.embed_images(paths), expected) for _ in range(2))
    assert len(model.images._memory) == 2


def test_frozen_layers_in_bf16_have_a_cache_of_their_own(catalog):
    paths = [record.image for record in read_records(catalog)]
    full, short = (mmcontent.load("tiny:siglip", precision=name).embed_images(paths) for name in ("fp32", "bf16"))
    assert not torch.equal(full, short) and (full * short).sum(dim=1).min() > 0.999
    with pytest.raises(UserError, match="Use fp32, bf16, fp16"):
        mmcontent.load("tiny:siglip", precision="int4")
