import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

import mmcontent
from mmcontent import UserError
from mmcontent.config.run import Run
from mmcontent.config.sections.training import Train
from mmcontent.encoders.loading import load_encoder
from mmcontent.encoders.tower import Tower
from mmcontent.records.reading import read_records
from mmcontent.training import loop
from mmcontent.training.optimizers import parameter_groups
from support.helpers import assert_same_weights, interrupt, log_of, weights, words


@pytest.mark.slow
def test_the_tiny_recipe_learns_unseen_instances_offline(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("train", "recipes/tiny.yaml")
    assert result.code == 0 and "before" in result.out and "synthetic" not in result.out
    results = json.loads(Path("runs/tiny/results.json").read_text())
    before, after = (results[when]["identity"]["metrics"] for when in ("before", "after"))
    assert after["map"] > before["map"] + 0.1
    exported = mmcontent.evaluate_identity("world:queries", "runs/tiny/export", gallery="world:gallery", scoring="full")
    assert exported["metrics"] == pytest.approx(after, abs=0.02)


@pytest.mark.slow
def test_without_validation_data_the_table_says_what_it_is(cli, quick):
    result = cli("train", *words({key: value for key, value in quick.items() if "validation" not in key}))
    assert "synthetic" in result.out and "Zero-shot skill went unmeasured" in result.out
    trained, held_out = (read_records(Path(quick["output"]) / name) for name in ("variants", "held_out"))
    assert not {r.image.read_bytes() for r in trained} & {r.image.read_bytes() for r in held_out}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"objective.positives": "class"},
        {"objective.positives": "caption", "variants.per_image": 0, "train.views": 1},
        {"objective.positives": "image", "variants.per_image": 0, "train.augment": True},
        {"objective.form": "sigmoid", "objective.image_text_temperature": "model"},
        {"model": "tiny:clip", "tune": "last:1", "train.precision": "bf16", "train.lr": 1e-3},
    ],
    ids=lambda settings: str(next(iter(settings.values()))),
)
def test_the_loss_falls(quick, settings):
    mmcontent.train(quick | {"train.steps": 15, "train.batch_size": 16} | settings)
    losses = [entry["loss"] for entry in log_of(quick["output"]) if "loss" in entry]
    assert sum(losses[-5:]) < sum(losses[:5])
    assert {tensor.dtype for tensor in weights(quick["output"]).values()} == {torch.float32}


def test_a_bare_folder_trains_the_image_tower(quick, catalog):
    mmcontent.train(quick, data=catalog.parent / "pictures")
    step = log_of(quick["output"])[0]
    assert step["image_image"] > 0 and step["image_text"] == step["text_text"] == 0
    with pytest.raises(UserError, match="no positive pair"):
        mmcontent.train(quick, data=catalog.parent / "pictures", output=catalog.parent / "b", variants={"per_image": 0})


@pytest.mark.slow
def test_a_manifest_of_variants_trains_like_its_source(cli, quick, tmp_path):
    cli("variants", quick["data"], "--out", tmp_path / "v", "--per-image", 2, "--size", 48, "--no-gate")
    mmcontent.train(quick)
    premade = {"data": tmp_path / "v/manifest.csv", "output": tmp_path / "b", "variants.per_image": 0}
    mmcontent.train(quick | premade)
    first, second = ([one.get("image_image") for one in log_of(run)][1] for run in (quick["output"], tmp_path / "b"))
    assert first == second > 0


@pytest.mark.slow
def test_logits_keep_their_range_when_the_spread_of_cosines_changes(quick, monkeypatch):
    batches, calibrate = [], loop.calibrated_logits
    monkeypatch.setattr(loop, "calibrated_logits", lambda *given: batches.append(given[-1]) or calibrate(*given))
    mmcontent.train(quick | {"train.steps": 30, "train.lr": 3e-3, "train.interpolate": 1, "objective.keep": 0})
    cosines, logits = [], []
    for model in map(mmcontent.load, ("tiny:siglip", quick["output"])):
        images, texts = ([example.item for example in part] for part in (batches[0].images, batches[0].texts))
        cosines.append(model.embed_images(images) @ model.embed_texts(texts).T)
        logits.append(
            cosines[-1] * model.encoder.library_model.logit_scale.exp() + model.encoder.library_model.logit_bias
        )
    assert cosines[1].std().item() != pytest.approx(cosines[0].std().item(), rel=0.2)
    torch.testing.assert_close(torch.std_mean(logits[1]), torch.std_mean(logits[0]), atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", ["model", 0.05])
def test_a_rate_of_zero_changes_nothing_even_above_the_usual_scale(quick, tmp_path, temperature):
    encoder = load_encoder("tiny:siglip")
    encoder.library_model.logit_scale.data.fill_(math.log(117))
    encoder.save_stock(tmp_path / "model")
    settings = {
        "train.lr": 0,
        "tune": "full",
        "objective.form": "sigmoid",
        "objective.image_text_temperature": temperature,
    }
    mmcontent.train(quick | settings, model=tmp_path / "model")
    torch.testing.assert_close(weights(quick["output"]), dict(encoder.library_model.named_parameters()), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("settings", "towers"),
    [
        ({}, {"vision_model"}),
        ({"tune_text": "head"}, {"vision_model", "text_model"}),
        ({"tune": "frozen", "tune_text": "head"}, {"text_model"}),
    ],
)
def test_tune_and_tune_text_say_which_towers_train(catalog, settings, towers):
    trained = mmcontent.Trainer("tiny:siglip", catalog, settings | {"train.steps": 1}).fit()
    assert {name.partition(".")[0] for name in trained if "logit" not in name} == towers


def test_each_tower_has_its_rate_and_only_matrices_decay():
    encoder = load_encoder("tiny:siglip")
    encoder.tune("full")
    for group in parameter_groups(encoder, Train(lr=1, text_lr=2)):
        for name in group["names"]:
            assert group["peak"] == (2 if name.startswith("text") else 1)
            assert (group["weight_decay"] == 0) == any(word in name for word in ("bias", "norm", "probe"))


@pytest.mark.slow
def test_interpolation_applies_on_load_and_can_change_afterwards(quick):
    mmcontent.train(quick)
    base, tuned = load_encoder("tiny:siglip").library_model.state_dict(), weights(quick["output"])
    shutil.rmtree(Path(quick["output"]) / "variants")
    for alpha in (0, 0.3, 1):
        mmcontent.train(output=quick["output"], train={"interpolate": alpha})
        expected = base | {name: (1 - alpha) * base[name] + alpha * value for name, value in tuned.items()}
        torch.testing.assert_close(load_encoder(quick["output"]).library_model.state_dict(), expected)
    assert not (Path(quick["output"]) / "variants").exists()


@pytest.mark.slow
def test_the_cache_changes_nothing_and_serves_later_runs_and_evaluation(quick, tmp_path, monkeypatch, scored):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    quick |= {"train.steps": 20}  # a run encodes only what it draws, and so many steps draw everything
    mmcontent.train(quick, cache=False, output=tmp_path / "off")
    mmcontent.train(quick)
    assert_same_weights(quick["output"], tmp_path / "off")
    mmcontent.export_model(quick["output"], tmp_path / "export")
    rows, run_frozen = [], Tower.run_frozen
    monkeypatch.setattr("mmcontent.pipeline.estimate_run", lambda *_: "")  # which times a few images
    monkeypatch.setattr(Tower, "run_frozen", lambda tower, inputs: rows.extend(inputs) or run_frozen(tower, inputs))
    mmcontent.train(quick, seed=1, output=tmp_path / "again")
    mmcontent.evaluate_identity(
        "world:queries:4", mmcontent.load(tmp_path / "export", cache=True), gallery="world:gallery:4"
    )
    assert rows == []


@pytest.mark.slow
def test_a_cache_that_would_not_fit_is_left_off(quick, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 1000))
    mmcontent.train(quick)
    assert "would not fit" in capsys.readouterr().err
    rows = list((tmp_path / "cache/mmcontent/activations").rglob("*.safetensors"))
    assert len(rows) <= 3  # those that were measured


@pytest.mark.slow
def test_resuming_past_a_damaged_checkpoint_gives_the_weights_and_log_of_an_unbroken_run(quick, tmp_path, capsys):
    settings = {"tune": "lora", "lora.dropout": 0.2, "objective.form": "sigmoid"}
    settings = quick | settings | {"train.steps": 7, "train.save_every": 2}
    mmcontent.train(settings, output=tmp_path / "whole")
    interrupt(settings, at=5)
    with pytest.raises(UserError, match="has not finished"):
        mmcontent.load(quick["output"])
    newest = Run(Path(quick["output"])).checkpoints()[0]
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")
    mmcontent.train(output=quick["output"])
    assert "Resuming at step 2" in capsys.readouterr().err
    assert_same_weights(quick["output"], tmp_path / "whole")
    logs = [[(e["step"], e.get("loss")) for e in log_of(run)] for run in (quick["output"], tmp_path / "whole")]
    assert logs[0] == logs[1]


def test_checkpoints_also_come_by_time(quick, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    interrupt(quick, at=3)
    assert [path.name for path in Run(Path(quick["output"])).checkpoints()] == [
        "step-00000003.safetensors",
        "step-00000002.safetensors",
    ]


@pytest.mark.slow
def test_a_resume_refuses_what_would_change_the_weights(quick, catalog, tmp_path):
    shutil.copytree(mmcontent.export_model("tiny:siglip", tmp_path / "a"), tmp_path / "b")
    quick["model"] = tmp_path / "a"
    mmcontent.train(quick)
    stored = (Path(quick["output"]) / "recipe.yaml").read_text()
    with pytest.raises(UserError, match=r"seed was 0 and is now 1; train.steps was 4 and is now 9"):
        mmcontent.train(quick | {"seed": 1, "train.steps": 9})
    with pytest.raises(UserError, match="other model contents"):
        mmcontent.train(quick, model="tiny:clip")
    assert (Path(quick["output"]) / "recipe.yaml").read_text() == stored
    mmcontent.train(
        quick | {"train.micro_batch": 3, "model": tmp_path / "b", "data": catalog.rename(tmp_path / "c.csv")}
    )
    Image.new("RGB", (9, 9)).save(read_records(tmp_path / "c.csv")[0].image)
    with pytest.raises(UserError, match="other data contents"):
        mmcontent.train(output=quick["output"])


def test_an_output_in_use_or_of_another_kind_is_left_alone(quick, catalog):
    with pytest.raises(UserError, match=r"would overwrite .*catalog\.csv"):
        mmcontent.train(quick, output=catalog.parent, overwrite=True)
    with pytest.raises(UserError, match="is not from `mmcontent train`"):
        mmcontent.train(quick, output=catalog.parent / "pictures")
    with Run(Path(quick["output"])).held(), pytest.raises(UserError, match="Another job"):
        mmcontent.train(quick)
    (other := catalog.parent / "other").mkdir()
    (other / "run.json").write_text('{"format": 1, "tool": "another"}')
    with pytest.raises(UserError, match=r"run\.json is not from"):
        mmcontent.train(quick, output=other)
    assert "another" in (other / "run.json").read_text()


def test_a_run_is_as_private_as_its_data_and_its_files_keep_their_modes(quick, catalog):
    catalog.chmod(0o600)
    quick |= {"data": f"{catalog}#caption=caption", "variants.per_image": 0, "train.steps": 1}
    mmcontent.train(quick)
    run = Run(Path(quick["output"]))
    assert run.folder.stat().st_mode & 0o77 == 0
    assert run.weights_file.stat().st_mode == run.facts_file.stat().st_mode  # so that opening the folder is enough
    run.recipe_file.chmod(0o640)
    mmcontent.train(output=run.folder, train={"interpolate": 0.1})
    assert run.recipe_file.stat().st_mode & 0o777 == 0o640


@pytest.mark.slow
def test_a_report_that_the_user_edited_is_replaced_only_on_request(cli, quick):
    mmcontent.train(quick)
    report = Path(quick["output"]) / "report.md"
    report.write_text("My notes")
    result = cli("train", *words(quick))
    assert result.code == 2 and "report.md has changed" in result.err and report.read_text() == "My notes"
    assert cli("train", *words(quick), "--overwrite").code == 0 and report.read_text().startswith("# run")


@pytest.mark.slow
def test_non_finite_steps_are_skipped_and_many_stop_the_run(quick, tmp_path):
    class Poison(mmcontent.Callback):
        def on_before_update(self, trainer):
            if trainer.step in poisoned:
                next(iter(trainer.named_parameters().values())).grad.fill_(math.nan)

    poisoned = {1}
    mmcontent.train(quick, callbacks=[Poison()])
    assert all(tensor.isfinite().all() for tensor in weights(quick["output"]).values())
    assert [entry["grad_norm"] is None for entry in log_of(quick["output"]) if "loss" in entry] == [
        False,
        True,
        False,
        False,
    ]
    poisoned.update(range(100))
    with pytest.raises(UserError, match="not finite for 10 steps"):
        mmcontent.train(quick | {"train.steps": 50, "output": tmp_path / "b"}, callbacks=[Poison()])


@pytest.mark.slow
def test_collapse_is_reported(quick, tmp_path, capsys):
    encoder = load_encoder("tiny:siglip")
    encoder.library_model.vision_model.head.mlp.fc2.bias.data.fill_(1000)
    encoder.save_stock(tmp_path / "model")
    mmcontent.train(quick, model=tmp_path / "model")
    assert capsys.readouterr().err.count("nearly the same embedding") == 1


@pytest.mark.slow
def test_the_log_and_the_trackers(quick, tmp_path, monkeypatch, scored):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
    for name, value in (offline | {"WANDB_DIR": str(tmp_path), "TRACKIO_DIR": str(tmp_path / "trackio")}).items():
        monkeypatch.setenv(name, value)
    mmcontent.train(quick | {"log.trackers": ["tensorboard", "wandb", "trackio"], "validation.every": 2})
    log = log_of(quick["output"])
    assert [entry["step"] for entry in log if "identity/map" in entry] == [0, 2, 4]
    terms = {"image_image", "image_text", "text_text", "keep"}
    assert terms | {"alignment", "uniformity", "images_per_second"} <= set(log[1])
    events = EventAccumulator(f"{quick['output']}/mmcontent").Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx([entry["loss"] for entry in log if "loss" in entry])
    assert list(tmp_path.glob("wandb/offline-run-*")) and list((tmp_path / "trackio").rglob("mmcontent*"))
