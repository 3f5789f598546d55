"""Tuning modes."""

import pytest
import torch

import mmcontent
from mmcontent import Model, UserError
from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.loading import apply_tuning
from support.helpers import recipe
from support.stock import IMAGES, TEXTS


class Biases(mmcontent.TuningMode):
    """BitFit on the last blocks."""

    def parameters(self, tower):
        blocks = tower.blocks[-int(self.argument) :]
        return [weight for block in blocks for weight in block.parameters() if weight.ndim == 1]


def parts_trained(encoder):
    """Such as `text_model.layers.1`."""
    names = (name.replace(".encoder.", ".").split(".") for name in encoder.trained_parameters())
    return {".".join(name[: 3 if name[1] == "layers" else 2]) for name in names}


def tuned_by(encoder, settings):
    apply_tuning(encoder, recipe(settings))
    return encoder


def test_each_tower_has_its_own_mode(encoder_of):
    image_head = {"visual_projection.weight"}
    text_head = {"text_projection.weight"}
    image_block = image_head | {"vision_model.layers.1", "vision_model.post_layernorm"}
    text_block = text_head | {"text_model.layers.1", "text_model.final_layer_norm"}
    for modes, expected in [
        (("head", None), image_head | text_head),
        (("last:1", None), image_block | text_block),
        (("last:1", "head"), image_block | text_head),
        (("last:1", "frozen"), image_block),
        (("frozen", "last:1"), text_block),
    ]:
        assert parts_trained(encoder_of("tiny:clip").tune(*modes)) == expected


def test_a_frozen_text_tower_shares_the_cache_of_head(encoder_of):
    frozen, head = (Model.of(encoder_of("tiny:siglip").tune("head", mode)) for mode in ("frozen", "head"))
    assert frozen.texts.folder == head.texts.folder


def test_a_frozen_tower_that_runs_whole_caches_its_embeddings(encoder_of):
    encoder = encoder_of("worldwide").tune("head", "frozen")
    activations = Model.of(encoder).texts
    rows = torch.stack(activations.rows(TEXTS)).float()
    assert activations.folder.is_dir()
    torch.testing.assert_close(torch.nn.functional.normalize(rows), encoder.encode_text(TEXTS), atol=1e-3, rtol=0)


def test_style_heads_read_the_same_whether_their_tower_is_frozen_or_not(encoder_of):
    settings = {"tune": "head", "style.properties": ["lighting"]}
    outputs = []
    for mode in ("head", "frozen"):
        text = tuned_by(encoder_of("tiny:clip"), settings | {"tune_text": mode}).text
        outputs.append(text.run_spaces(text.collate(text.run_frozen([text.prepare("a mug")]))))
    torch.testing.assert_close(*outputs)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tiny:siglip", "vit", "timm", "dinov2"])
def test_every_adapter_moves_and_alpha_scales_its_change(encoder_of, kind):
    base = encoder_of(kind).tune("lora")
    student = base.trainable_copy(checkpoint_activations=False)
    optimizer = torch.optim.Adam(student.trained_parameters().values(), lr=1e-2)
    for _ in range(2):
        optimizer.zero_grad()
        torch.cat(student(IMAGES, TEXTS if base.has_text else None))[:, 0].sum().backward()
        optimizer.step()
    trained = student.trained_parameters()
    adapters = [name for name in trained if "lora_" in name]
    assert len(adapters) >= 24
    assert not any(torch.equal(trained[name], base.trained_parameters()[name]) for name in adapters)

    def change(alpha):
        merged = Model.of(base, cache=False).tuned(trained, alpha).encoder.merged_copy().library_model.state_dict()
        return {name: merged[name] - value for name, value in encoder_of(kind).library_model.state_dict().items()}

    torch.testing.assert_close(change(0.5), {name: value / 2 for name, value in change(1).items()}, atol=1e-6, rtol=0)
    torch.testing.assert_close(student.merged_copy()(IMAGES), student(IMAGES), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_lora_on_the_last_blocks_runs_on_the_cache_of_last_n(encoder_of):
    encoder = encoder_of("tiny:clip").tune("lora", "frozen", lora=Lora(blocks=1))
    assert parts_trained(encoder) == {"vision_model.layers.1", "visual_projection.weight"}
    assert all("lora_" in name for name in encoder.trained_parameters() if "layers" in name)
    assert Model.of(encoder).images.folder == Model.of(encoder_of("tiny:clip").tune("last:1")).images.folder
    beside = encoder_of("tiny:clip").tune("last:1", "lora")
    assert {name.split("_")[0] for name in beside.trained_parameters() if "lora_" in name} == {"text"}
    assert "vision_model.encoder.layers.1.mlp.fc1.weight" in beside.trained_parameters()
    text_alone = encoder_of("vit").tune("head", "lora")
    assert [name for name in text_alone.trained_parameters() if name.startswith("visual")] == ["visual.proj"]


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("tiny:clip", {"tune": "last:3"}, "has 2 blocks"),
        ("tiny:clip", {"tune": "frozen"}, "nothing would train"),
        ("tiny:clip", {"tune": "haed"}, "no tuning mode 'haed'. Use frozen, head"),
        ("tiny:clip", {"tune": "os:system"}, "derives from TuningMode"),
        ("tiny:clip", {"tune": "head", "tune_text": "clap"}, "one adapter for an image and a text tower"),
        ("tiny:clip", {"tune": "lora", "lora.blocks": 3}, "has 2 blocks"),
        ("tiny:clip", {"tune": "lora", "lora.targets": ["q_proj", "query"]}, "'query'.*q_proj"),
        ("resnet", {"tune": "lora"}, "no linear layer to adapt in the image tower"),
    ],
)
def test_a_mode_that_cannot_apply_is_refused(encoder_of, kind, settings, message):
    with pytest.raises(UserError, match=message):
        tuned_by(encoder_of(kind), settings)


def test_a_misspelt_mode_is_refused_before_the_data_or_the_model_is_read(tmp_path):
    with pytest.raises(UserError, match="no tuning mode 'FULL'"):
        mmcontent.train(model=tmp_path / "no model", data=tmp_path / "no.csv", output=tmp_path / "run", tune="FULL")


def test_a_users_mode_is_found_by_name_or_import_path_and_gets_its_cut(encoder_of):
    mmcontent.TUNING_MODES.register("biases", Biases)
    for name in ("biases:1", f"{__name__}:Biases:1"):
        encoder = tuned_by(encoder_of("tiny:clip"), {"tune": name, "tune_text": "frozen"})
        assert parts_trained(encoder) == {"vision_model.layers.1"}
        assert len(encoder.image.frozen) == 2
