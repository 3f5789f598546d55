"""Export formats from outside the package, and what an export says that it verified."""

import sys

import pytest
import torch
from safetensors.torch import load_file

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.export.base import EXPORTERS, Exporter, ExportOutput

MODULE = """
from safetensors.torch import save_model
from mmcontent.export.base import Exporter

class Weights(Exporter):
    def write(self, encoder, folder):
        (folder / "1").mkdir()
        save_model(encoder.library_model, folder / "1/weights.safetensors")
"""


class Pickled(Exporter):
    noise = 0

    def write(self, encoder, folder):
        torch.save(encoder.library_model.vision_model.state_dict(), folder / "vision.pt")

    def read(self, folder, images, texts):
        import transformers

        model = transformers.SiglipVisionModel(
            transformers.AutoConfig.from_pretrained(tiny_folder("siglip")).vision_config
        )
        model.load_state_dict(torch.load(folder / "vision.pt"))
        inputs = transformers.AutoImageProcessor.from_pretrained(tiny_folder("siglip"))(images, return_tensors="pt")
        return ExportOutput(image_embeddings=model.eval()(**inputs).pooler_output.numpy() + self.noise)

    def usage(self, encoder):
        return 'torch.load("vision.pt")'


def test_a_format_by_import_path_needs_only_to_write(cli, tmp_path, monkeypatch):
    (tmp_path / "my_formats.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_formats", raising=False)
    command = ["export", "tiny:clip", "--out", tmp_path / "out", "--format", "my_formats:Weights"]
    for _ in range(2):
        result = cli(*command)
        assert result.code == 0 and "not verified" in result.err
    written = load_file(tmp_path / "out/1/weights.safetensors")
    torch.testing.assert_close(written, load_file(tiny_folder("clip") / "model.safetensors"))
    assert "Verified" not in (tmp_path / "out/README.md").read_text()
    assert "--half" in cli(*command, "--half").err
    assert "one tower" in cli(*command, "--tower", "text").err


def test_a_format_from_python_is_verified_by_what_it_reads_back(tmp_path, monkeypatch):
    monkeypatch.setattr(EXPORTERS, "_registered", {})
    EXPORTERS.register("pickled", Pickled)
    card = (mmcontent.export_model("tiny:siglip", tmp_path / "out", format="pickled") / "README.md").read_text()
    assert 'torch.load("vision.pt")' in card and "embeddings of 3 images" in card and "token ids" not in card
    monkeypatch.setattr(Pickled, "noise", 0.1)
    with pytest.raises(UserError, match="image embeddings have a cosine of only"):
        mmcontent.export_model("tiny:siglip", tmp_path / "wrong", format=Pickled)
    assert not (tmp_path / "wrong").exists()


def test_the_command_says_what_it_verified(cli, tmp_path):
    whole = " ".join(cli("export", "tiny:clip", "--out", tmp_path / "out").err.split())
    assert all(words in whole for words in ("transformers", "3 images", "3 texts", "token ids", "scale and bias"))
    tower = " ".join(cli("export", "tiny:clip", "--out", tmp_path / "out", "--tower", "image").err.split())
    assert "3 images" in tower and "texts" not in tower and "scale" not in tower


@pytest.mark.parametrize(("name", "message"), [("gguf", "open_clip, onnx"), ("no.such:Format", "Cannot import")])
def test_an_unknown_format_is_refused_before_the_model_loads(cli, tmp_path, name, message):
    result = cli("export", tmp_path / "missing", "--out", tmp_path / "out", "--format", name)
    assert result.code == 2 and message in result.err
