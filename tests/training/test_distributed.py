"""Real processes on the CPU. Every launch has a time limit, so a hang fails the test."""

import json
import signal
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import mmcontent
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support import late_collective, worker
from support.helpers import assert_same_weights, log_of, words, write_shards
from support.launchers import accelerate, finish, free_port, launch, launch_nodes, rank_variables, start

pytestmark = pytest.mark.slow


def assert_same_gradients(found, expected):
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    assert found["gradients"].keys() == expected["gradients"].keys()
    ours, theirs = (torch.cat([g.flatten() for g in one["gradients"].values()]) for one in (found, expected))
    assert (ours - theirs).norm() <= 1e-5 * theirs.norm()
    for name, gradient in expected["gradients"].items():
        if "logit" in name:  # too small to show in the norm
            assert found["gradients"][name].item() == pytest.approx(gradient.item(), rel=1e-4)


@pytest.fixture(scope="module")
def cases(tmp_path_factory, models):
    """For each case: a model, data, settings, and the gradients of one process with the batch in one piece.

    14 images and 4 negatives are shared out unevenly. Some have equal captions, a shared photo, or no caption.
    """
    folder = tmp_path_factory.mktemp("cases")
    *records, first_unknown, second_unknown = read_records("world:train:10")
    records[1] = replace(records[1], caption=records[0].caption)
    records[3] = replace(records[3], image=records[2].image)
    write_manifest(folder / "m.csv", records[:5] + [replace(record, caption=None) for record in records[5:]])
    write_manifest(folder / "two.csv", [records[0], replace(records[7], caption=None)])
    variants = mmcontent.make_variants(folder / "m.csv", folder / "v", per_image=2, size=48, gate=False)
    unknown = [replace(one, unknown=True) for one in (first_unknown, second_unknown)]
    write_manifest(folder / "all.csv", [*variants.records, *variants.variants, *unknown])
    common = {"tune": "full", "train.batch_size": 14, "train.precision": "fp32", "objective.text_text": 0.1}
    common |= {"objective.keep": 0.3, "objective.image_text_temperature": "model"}
    described = {
        "softmax": ("tiny:clip", "all", {"objective.setting": 1, "train.patch_dropout": 0.5}),
        "sigmoid": ("tiny:siglip", "all", {"objective.form": "sigmoid", "tune": "last:1"}),
        "uniformity": (
            "tiny:siglip",
            "all",
            {"objective.form": "align_uniform", "objective.image_text_temperature": 1},
        ),
        "eastwood": ("tiny:siglip", "all", {"style.properties": ["background"], "style.form": "eastwood"}),
        "lora": (models("vit"), "all", {"tune": "lora"}),
        "batch norm": (models("resnet"), "all", {}),
        "a rank with nothing": ("tiny:siglip", "two", {}),
    }
    found = {}
    for name, (model, data, settings) in described.items():
        case = {"model": model, "data": folder / f"{data}.csv", "settings": common | settings}
        worker.gradients(**(job := gradient_job(case, folder, micro_batch=100)))
        found[name] = case, torch.load(job["out"])
    return found


def gradient_job(case, folder, **train):
    settings = case["settings"] | {f"train.{key}": value for key, value in train.items()}
    return case | {"settings": settings, "out": folder / f"{uuid.uuid4().hex}.pt"}


def test_gradients_do_not_depend_on_micro_batch_or_activation_checkpointing(cases, tmp_path):
    for name, (case, expected) in cases.items():
        assert ("objective.image_text.logit_scale" in expected["gradients"]) == (name != "uniformity")
        job = gradient_job(case, tmp_path, micro_batch=1 if name == "sigmoid" else 5, checkpoint_activations=True)
        worker.gradients(**job)
        assert_same_gradients(torch.load(job["out"]), expected)


@pytest.mark.parametrize("processes", [2, 3])
def test_gradients_do_not_depend_on_the_processes(cases, tmp_path, processes):
    if processes == 2:  # the case, the micro-batch, and whether to shard
        plan = [*((name, 3, False) for name in cases), ("softmax", 100, False), ("sigmoid", 3, True), ("lora", 3, True)]
    else:
        plan = [("softmax", 4, True), ("sigmoid", 2, False), ("a rank with nothing", 100, False)]
    jobs = [
        gradient_job(cases[name][0], tmp_path, micro_batch=size) | {"do": "gradients", "fsdp": fsdp}
        for name, size, fsdp in plan
    ]
    code, output = launch(processes, [*jobs, *[{"do": "doctor", "fsdp": True}] * (processes == 2)], tmp_path)
    assert code == 0 and f"{processes} processes, sharded" in output, output
    assert ("ok       gradients with loader workers" in output) == (processes == 2)
    for job, (name, _, _) in zip(jobs, plan, strict=True):
        found = torch.load(job["out"])
        assert found["processes"] == processes
        assert_same_gradients(found, cases[name][1])


def test_accelerate_launch_on_two_nodes_gives_the_same_model(quick, tmp_path, scored):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "train.batch_size": 11, "train.patch_dropout": 0.5}
    alone = mmcontent.train(quick | {"train.precision": "fp32"})
    where = ["--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    command = ["train", *words(quick | {"output": tmp_path / "nodes", "train.workers": 1})]
    options = [[*where, "--mixed_precision", "no", "--machine_rank", rank] for rank in (0, 1)]
    code, output = launch_nodes([[*accelerate("multi_node.yaml", *some), *command] for some in options], tmp_path)
    assert code == 0 and "in fp32, 2 processes" in output, output
    assert_same_weights(tmp_path / "nodes", quick["output"], atol=1e-4)
    assert [e.get("lr") for e in log_of(tmp_path / "nodes")] == [e.get("lr") for e in log_of(quick["output"])]
    after = json.loads((tmp_path / "nodes/results.json").read_text())["after"]["identity"]
    assert after["metrics"] == pytest.approx(alone["after"]["identity"]["metrics"])


def test_an_error_in_one_ranks_loader_worker_ends_every_rank_with_the_cause(catalog, tmp_path):
    code, output = launch(2, [{"do": "fail_in_a_loader_worker", "data": catalog, "rank": 1}], tmp_path)
    assert code == 1 and "division by zero" in output
    assert "Process 1 failed with ZeroDivisionError" in output  # as the other rank reports it


def strike(processes, settings, folder, **how):
    return launch(processes, [{"do": "command", "settings": settings, **how}], folder)


def test_a_killed_or_stopped_run_resumes_to_the_same_weights(quick, tmp_path):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "train.steps": 12, "train.save_every": 2, "train.workers": 1}
    assert strike(1, quick, tmp_path, signal_name="SIGKILL", moment="step", step=3)[0] == -9
    code, output = strike(1, quick, tmp_path, signal_name="SIGKILL", moment="save", step=6)
    assert code == -9 and "Resuming at step 2" in output
    code, output = strike(1, quick, tmp_path, signal_name="SIGTERM", moment="step", step=6)
    assert code == 128 + signal.SIGTERM and "Resuming at step 4" in output and "saved at step 7" in output
    assert "Traceback" not in output
    for output in (quick["output"], tmp_path / "unbroken"):
        mmcontent.train(quick, output=output)
    assert_same_weights(quick["output"], tmp_path / "unbroken")
    assert not list(Path(quick["output"]).rglob(".partial*"))


def test_a_failing_rank_ends_the_job_and_other_processes_resume_it(quick, tmp_path):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "train.steps": 8, "train.save_every": 2}
    mmcontent.train(quick, output=tmp_path / "unbroken")
    assert strike(2, quick, tmp_path, signal_name="SIGKILL", moment="step", step=3, rank=1)[0] != 0
    _, output = strike(2, quick, tmp_path, signal_name="SIGINT", moment="step", step=4, rank=1, fsdp=True)
    assert "Resuming at step 2" in output and "saved at step 5" in output
    mmcontent.train(quick)
    assert_same_weights(quick["output"], tmp_path / "unbroken", atol=1e-4)


def test_awkward_data_never_hangs_and_streams_resume_exactly(quick, catalog, tmp_path):
    def streamed(name, sizes, corrupt=()):
        (tmp_path / name).mkdir()
        data = {"data": write_shards(tmp_path / name, sizes, corrupt), "stream": True, "variants.per_image": 0}
        return quick | data | {"output": tmp_path / name / "run", "train.shuffle_block": 3}

    uneven = streamed("uneven", [9, 1, 4], corrupt=[9]) | {"train.steps": 7, "train.save_every": 3}
    broken = uneven | {"output": tmp_path / "broken"}
    assert strike(2, broken, tmp_path, signal_name="SIGKILL", moment="step", step=4)[0] != 0
    with pytest.raises(mmcontent.UserError, match="Resume with 2"):
        mmcontent.train(broken)

    read_records(catalog)[-1].image.write_bytes(b"junk")  # in the last rank's share
    runs = {
        "uneven": uneven,
        "broken": broken,
        "one shard, smaller than the batch": streamed("small", [3]),
        "one rank reads only junk": streamed("junk", [2], corrupt=[1]),
        "corrupt file": quick | {"train.batch_size": 64},
        "refused": streamed("strict", [2, 2], corrupt=[3]) | {"max_unreadable": 0},
    }
    jobs = [{"do": "train", "settings": settings, "out": tmp_path / f"{name}"} for name, settings in runs.items()]
    code, output = launch(2, jobs, tmp_path)
    assert code == 0 and "Resuming at step 3" in output, output
    for name in runs:
        first, second = (json.loads((tmp_path / f"{name}.{rank}").read_text()) for rank in (0, 1))
        assert first == second
        assert "unreadable" in first["error"] if name == "refused" else first["after"]["identity"]["n"] == 16
    assert_same_weights(uneven["output"], broken["output"])


def test_a_job_ends_cleanly_though_a_collective_is_not_yet_freed():
    port = free_port()
    ranks = [start(late_collective.__file__, environment=rank_variables(rank, 2, port)) for rank in (0, 1)]
    outcomes = list(map(finish, ranks))
    assert [code for code, _ in outcomes] == [0, 0], outcomes


def test_a_process_other_than_the_first_can_build_and_export_a_model(tmp_path, monkeypatch):
    expected = mmcontent.load("tiny:siglip").embed_texts(["a red mug"])
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "empty cache"))
    jobs = [
        {"do": "export", "rank": 1, "model": "tiny:siglip", "out": tmp_path / name, "tower": tower}
        for name, tower in (("both", None), ("text", "text"))
    ]
    code, output = launch(2, jobs, tmp_path)
    assert code == 0, output
    torch.testing.assert_close(mmcontent.load(tmp_path / "both").embed_texts(["a red mug"]), expected)
    assert (tmp_path / "text" / "model.safetensors").is_file()
