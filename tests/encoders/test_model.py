"""What `Model` accepts, and wrapping what is loaded already."""

import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import mmcontent
from mmcontent import Model, UserError
from mmcontent.encoders.tiny import tiny_folder
from support.helpers import noise_image
from support.stock import IMAGES, TEXTS, stock_embeddings


@pytest.fixture
def model(encoder_of):
    return Model.of(encoder_of("tiny:siglip"), cache=False)


def test_every_kind_of_image_embeds_alike_alone_or_in_a_list(model, pictures):
    path = pictures[0]
    array = np.array(Image.open(path))
    channels_first = torch.from_numpy(array).permute(2, 0, 1)
    opaque = np.dstack([array, np.full(array.shape[:2], 255, np.uint8)])
    expected = stock_embeddings("tiny:siglip")[0][:1]

    def kinds():
        files = [path, str(path), path.read_bytes(), bytearray(path.read_bytes()), io.BytesIO(path.read_bytes())]
        return [*files, Image.open(path), array, array / 255, opaque, channels_first, channels_first / 255]

    for image in kinds():
        torch.testing.assert_close(model.embed_images(image), expected, atol=1e-3, rtol=0)
    for images, count in ((kinds(), 11), (iter(kinds()), 11), (np.stack([array, array]), 2)):
        torch.testing.assert_close(
            model.remembering().embed_images(images), expected.expand(count, -1), atol=1e-3, rtol=0
        )
    assert torch.equal(model.embed_images(array[:, :, 0]), model.embed_images(array[:, :, [0, 0, 0]]))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (b"not a picture", "13 bytes is not an image"),
        (np.full((8, 8, 3), -1.0), "from 0 to 1"),
        (np.full((8, 8, 3), 300), "from 0 to 255"),
        (np.zeros((8, 8, 7), np.uint8), r"shape \[8, 8, 7\]"),
        (io.StringIO("a"), "'rb'"),
        (None, "NoneType"),
        ([], "nothing to embed"),
    ],
)
def test_what_is_no_image_is_refused(model, image, message):
    with pytest.raises(UserError, match=message):
        model.embed_images(image)


def test_the_batch_size_is_obeyed_and_repeats_are_embedded_once(model, pictures):
    sizes = []
    stem = model.encoder.library_model.vision_model.embeddings
    stem.register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    embeddings = model.embed_images([*pictures, pictures[3]], batch_size=5)
    assert sizes == [5, 5, 2]
    assert torch.equal(embeddings[3], embeddings[12])
    with pytest.raises(UserError, match="batch_size=0"):
        model.embed_texts("a", batch_size=0)
    with pytest.raises(UserError, match="Text 1 is of type float"):
        model.embed_texts(["a", float("nan")])


def test_a_large_jpeg_decodes_small_and_embeds_alike(model, tmp_path, monkeypatch):
    path = tmp_path / "large.jpg"
    noise_image(0, (6, 8)).resize((1600, 1200), Image.Resampling.BICUBIC).save(path)
    whole = model.embed_images(Image.open(path))
    sizes = []
    resize = model.encoder.preprocess.resize
    monkeypatch.setattr(model.encoder.preprocess, "resize", lambda image: sizes.append(image.size) or resize(image))
    assert (model.embed_images([path, path.read_bytes()]) * whole).sum(dim=1).min() > 0.9995
    assert sizes == [(200, 150)] * 2


@pytest.mark.parametrize("kind", ["tiny:clip", "siglip2"])
def test_a_loaded_model_is_wrapped_and_left_as_it_was(models, encoder_of, kind):
    folder = tiny_folder("clip") if kind == "tiny:clip" else models(kind)
    stock = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").train()
    processor = transformers.AutoProcessor.from_pretrained(folder)
    tokenizer = processor.tokenizer
    for model in (mmcontent.wrap(stock, processor), mmcontent.wrap(stock)):
        ours = model.embed_images(IMAGES), model.embed_texts(TEXTS)
        torch.testing.assert_close(ours, stock_embeddings(models(kind)), atol=1e-3, rtol=0)
        assert model.identity == encoder_of(kind).identity()
    assert stock.training
    assert all(weight.requires_grad for weight in stock.parameters())
    assert processor.tokenizer is tokenizer


def test_a_wrapped_encoder_is_a_snapshot_and_other_objects_are_refused():
    encoder = mmcontent.load_encoder("tiny:clip").tune("head")
    model = mmcontent.wrap(encoder)
    encoder.library_model.visual_projection.weight.data.neg_()
    torch.testing.assert_close(model.embed_images(IMAGES), stock_embeddings("tiny:clip")[0], atol=1e-3, rtol=0)
    config = encoder.library_model.config
    for given, message in (
        (torch.nn.Linear(1, 1), "Cannot use a Linear"),
        (transformers.CLIPVisionModel(config.vision_config), "'clip_vision_model' model"),
        (transformers.CLIPForImageClassification(config), "Pass the CLIPModel"),
    ):
        with pytest.raises(UserError, match=message):
            mmcontent.wrap(given)


def test_a_tuned_copy_leaves_a_loaded_model_as_it_was():
    model = mmcontent.load("tiny:clip", precision="fp32")
    before = model.embed_images(IMAGES)
    projection = model.encoder.library_model.visual_projection.weight
    tuned = model.tuned({"visual_projection.weight": -projection.detach()}, 1.0)
    torch.testing.assert_close(tuned.embed_images(IMAGES), -before)
    torch.testing.assert_close(model.embed_images(IMAGES), before)
