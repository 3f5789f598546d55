"""Runs that start from other runs or from models in memory, and the lineage that they keep."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

import mmcontent
from mmcontent import Stage, Tower, UserError, load_encoder
from mmcontent.config.run import Run
from mmcontent.encoders.lineage import LINEAGE_FILE, read_lineage
from mmcontent.encoders.loading import LOADED_MODEL, apply_tuning, required_folders, start_run
from mmcontent.encoders.tiny import tiny_folder
from support.helpers import recipe
from support.stock import IMAGES


class Flat(mmcontent.Encoder):
    """A family from outside the package: two linear layers over the pixels."""

    library = "torch"

    @classmethod
    def load_stock(cls, name):
        model = nn.Sequential(nn.Linear(48, 8), nn.Linear(8, 4))
        model.load_state_dict(load_file(f"{name}/flat.safetensors"))
        return cls(model, None)

    def save_stock(self, folder):
        save_file(self.library_model.state_dict(), folder / "flat.safetensors")

    def build_towers(self):
        def prepare(image):
            return torch.tensor(list(image.resize((4, 4)).tobytes())).view(3, 4, 4) / 255

        stem, head = self.library_model
        stages = [Stage.of(nn.Flatten(), stem), Stage.of(), Stage.of(head)]
        return Tower(stages, prepare, settings="4x4"), Tower.without_text()


@pytest.fixture
def base(tmp_path):
    folder = shutil.copytree(tiny_folder("clip"), tmp_path / "base")
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    return folder


def make_run(folder, model, tune="head", loaded=None):
    """A finished run whose weights are noise, made as the pipeline makes one, and the model that it stands for."""
    settings = recipe({"model": str(model), "output": str(folder), "tune": tune, "train.interpolate": 0.5})
    run = Run(folder)
    with run.held():
        encoder, fingerprint = start_run(settings.model, run, loaded)
    apply_tuning(encoder, settings)
    run.record(settings, settings, {"model": fingerprint})
    (folder / "trained_on.json").write_text(
        json.dumps({"images": [f"hash of {folder.name}"], "instances": [f"{folder.name}-sku"], "signatures": ["AAAA"]})
    )
    weights = {name: one.detach() + 0.05 * torch.randn_like(one) for name, one in encoder.trained_parameters().items()}
    save_file(weights, run.weights_file)
    encoder.interpolate(weights, 0.5)
    return encoder


def assert_loads_as(folder, encoder):
    assert torch.equal(load_encoder(folder).encode_image(IMAGES), encoder.encode_image(IMAGES))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["last:1", "lora", "clap"])
def test_descendants_survive_the_deletion_of_their_parents(base, tmp_path, mode):
    parent = make_run(tmp_path / "parent", base, mode)
    assert load_encoder(tmp_path / "parent").image.cut == parent.image.cut
    make_run(tmp_path / "child", tmp_path / "parent")
    started_from, _ = start_run(str(tmp_path / "parent"), Run(tmp_path / "child"))
    assert started_from.identity() == parent.identity()
    shutil.rmtree(tmp_path / "parent")
    grandchild = make_run(tmp_path / "grandchild", tmp_path / "child")
    shutil.rmtree(tmp_path / "child")
    moved = (tmp_path / "grandchild").rename(tmp_path / "moved")

    assert_loads_as(moved, grandchild)
    assert not any("embeddings" in name for name in load_file(moved / "base/changes.safetensors"))
    assert required_folders(moved) == [moved, base]
    lineage = mmcontent.load(moved).lineage
    assert lineage == read_lineage(moved)
    assert (lineage.base, lineage.licence) == (str(base), "cc-by-nc-4.0")
    assert [run.trained_on["images"] for run in lineage.runs] == [
        [f"hash of {n}"] for n in ("parent", "child", "grandchild")
    ]


def test_a_child_survives_a_change_to_its_parent_and_follows_a_moved_root(base, tmp_path, monkeypatch):
    make_run(tmp_path / "parent", base)
    child = make_run(tmp_path / "child", tmp_path / "parent")
    run = Run(tmp_path / "child")
    stored = tmp_path / "parent/recipe.yaml"
    stored.write_text(stored.read_text().replace("interpolate: 0.5", "interpolate: 1.0"))
    assert_loads_as(run.folder, child)
    shutil.rmtree(tmp_path / "parent")
    monkeypatch.chdir(tmp_path)
    assert start_run("parent", run)[1] == run.facts()["model"]

    moved = base.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="model=ITS_FOLDER"):
        load_encoder(run.folder)
    with pytest.raises(UserError, match="other model contents"):
        start_run("tiny:siglip", run)
    start_run(str(moved), run)
    run.record(run.recipe(), run.recipe().model_copy(update={"model": str(moved)}), {})
    assert_loads_as(run.folder, child)
    assert len(read_lineage(run.folder).runs) == 2


def test_a_child_with_no_stored_base_loads_through_its_parent(base, tmp_path):
    make_run(tmp_path / "parent", base)
    child = make_run(tmp_path / "child", tmp_path / "parent")
    for name in ("parent", "child"):
        (tmp_path / name / "base.json").unlink()
        shutil.rmtree(tmp_path / name / "base")
    assert_loads_as(tmp_path / "child", child)
    assert len(read_lineage(tmp_path / "child").runs) == 2
    assert required_folders(tmp_path / "child") == [tmp_path / "child", tmp_path / "parent", base]


def test_a_run_refuses_a_base_whose_preprocessing_has_changed(base, tmp_path):
    make_run(tmp_path / "run", base)
    config = base / "processor_config.json"
    config.write_text(config.read_text().replace("0.48145466", "0.5"))
    with pytest.raises(UserError, match="another preprocessing or tokenizer"):
        load_encoder(tmp_path / "run")


def test_an_export_keeps_lineage_without_paths_or_ids_and_its_child_outlives_it(base, tmp_path):
    export = tmp_path / "parent/export"
    make_run(tmp_path / "parent", base).save_stock(export)
    read_lineage(tmp_path / "parent").write(export)
    assert not any(secret in (export / LINEAGE_FILE).read_text() for secret in (str(tmp_path), "sku", "AAAA"))
    child = make_run(tmp_path / "child", export)
    shutil.rmtree(tmp_path / "parent")
    assert_loads_as(tmp_path / "child", child)
    lineage = read_lineage(tmp_path / "child")
    assert (lineage.base, lineage.licence) == (None, "cc-by-nc-4.0")
    assert [run.shared_instances(["parent-sku", "child-sku", "new"]) for run in lineage.runs] == [
        {"parent-sku"},
        {"child-sku"},
    ]


def test_a_run_from_a_model_in_memory_loads_later(base, tmp_path):
    stock = transformers.AutoModel.from_pretrained(base)
    stock.vision_model.post_layernorm.bias.data += 1
    changed = load_encoder("tiny:clip")
    changed.library_model.vision_model.post_layernorm.bias += 1
    wrapped = mmcontent.wrap(stock).encoder
    before = changed.identity()
    expected = {
        name: make_run(tmp_path / name, LOADED_MODEL, "full", one) for name, one in [("a", wrapped), ("b", changed)]
    }
    shutil.rmtree(base)
    for name, encoder in expected.items():
        assert_loads_as(tmp_path / name, encoder)
    assert wrapped.identity() == changed.identity() == before
    assert not changed.trained_parameters()
    assert list(load_file(tmp_path / "b/base/changes.safetensors")) == ["vision_model.post_layernorm.bias"]


def test_a_users_family_trains_by_name_by_import_path_and_from_memory(tmp_path):
    flat = Flat(nn.Sequential(nn.Linear(48, 8), nn.Linear(8, 4)), None)
    flat.save_stock(tmp_path)
    mmcontent.FAMILIES.register("flat", Flat)
    sources = [(f"flat:{tmp_path}", None), (f"{__name__}:Flat:{tmp_path}", None), (LOADED_MODEL, flat)]
    for index, (name, loaded) in enumerate(sources):
        trained = make_run(tmp_path / f"run{index}", name, loaded=loaded)
        assert list(trained.trained_parameters()) == ["1.weight", "1.bias"]
        assert_loads_as(tmp_path / f"run{index}", trained)


@pytest.mark.slow
def test_an_image_only_model_in_memory_trains_resumes_and_loads(models, quick):
    stock = transformers.AutoModel.from_pretrained(models("dinov2"))
    settings = {key: value for key, value in quick.items() if key != "model" and not key.startswith("objective")}
    results = mmcontent.train(settings | {"tune": "last:1", "train.lr": 0.01}, model=stock)
    assert mmcontent.train(output=quick["output"])["after"] == results["after"]
    before = mmcontent.wrap(stock).embed_images(IMAGES)
    assert (mmcontent.load(quick["output"]).embed_images(IMAGES) - before).abs().max() > 0.01


@pytest.mark.slow
def test_cheap_tuning_trains_what_it_names_and_its_export_has_the_runs_identity(quick, tmp_path):
    cheap = {"tune": "lora", "lora.blocks": 1, "tune_text": "frozen", "train.patch_dropout": 0.5, "train.lr": 0.01}
    mmcontent.train(quick | cheap)
    run = mmcontent.load(quick["output"])
    base = mmcontent.load("tiny:siglip")
    trained = {name for name in load_file(tmp_path / "run/weights.safetensors") if not name.startswith("logit_")}
    assert all(name.startswith(("vision_model.head.", "vision_model.encoder.layers.1.")) for name in trained)
    assert sum("lora_" in name for name in trained) == 12
    assert (run.embed_images(IMAGES) - base.embed_images(IMAGES)).abs().max() > 0.01
    torch.testing.assert_close(run.embed_texts("a mug"), base.embed_texts("a mug"), atol=1e-3, rtol=0)
    exported = mmcontent.load(mmcontent.export_model(quick["output"], tmp_path / "export"))
    assert exported.identity == run.identity != base.identity
