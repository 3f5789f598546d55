"""Real processes on the CPU. Every launch has a time limit, so a hang fails the test."""

import json
import uuid
from pathlib import Path

import pytest
import torch

import mmcontent
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from support import late_collective, worker
from support.helpers import assert_same_weights, log_of, words, write_shards
from support.launchers import accelerate, finish, free_port, launch, start

pytestmark = pytest.mark.slow


def assert_same_gradients(found, expected):
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    assert found["gradients"].keys() == expected["gradients"].keys()
    ours, theirs = (torch.cat([g.flatten() for g in one["gradients"].values()]) for one in (found, expected))
    assert (ours - theirs).norm() <= 1e-5 * theirs.norm()
    for name, gradient in expected["gradients"].items():
        if "logit" in name:  # too small to show in the norm
            assert found["gradients"][name].item() == pytest.approx(gradient.item(), rel=1e-4)


@pytest.fixture
def cases(quick, catalog, models):
    """Uneven shares of 14 images, with equal captions, a shared photo and uncaptioned images among them."""
    from dataclasses import replace

    records = read_records(catalog)
    records[1] = replace(records[1], caption=records[0].caption)
    records[3] = replace(records[3], image=records[2].image)
    write_manifest(catalog, records[:5] + [replace(record, caption=None) for record in records[5:]])
    write_manifest(catalog.with_name("two.csv"), [records[0], replace(records[7], caption=None)])
    common = quick | {"train.batch_size": 14, "objective.image_text_temperature": "model", "tune": "full"}
    return {
        "softmax": common
        | {"model": "tiny:clip", "objective.bank": 1, "objective.setting": 1, "train.patch_dropout": 0.5},
        "sigmoid": common | {"objective.form": "sigmoid"},
        "uniformity": common | {"objective.form": "align_uniform", "objective.image_text_temperature": 1},
        "eastwood": common | {"style.properties": ["background", "light"], "style.form": "eastwood"},
        "lora": common | {"model": models("vit"), "tune": "lora"},
        "batch norm": common | {"model": models("resnet")},
        "a rank with nothing": common | {"data": catalog.with_name("two.csv"), "variants.per_image": 0},
    }


def gradient_job(settings, folder, **more):
    name = uuid.uuid4().hex
    return {"settings": settings | more | {"output": folder / name}, "out": folder / f"{name}.pt"}


def whole_batch(settings, folder):
    job = gradient_job(settings, folder, **{"train.micro_batch": 100})
    worker.gradients(**job)
    return torch.load(job["out"])


def test_gradients_do_not_depend_on_micro_batch_or_activation_checkpointing(cases, tmp_path):
    for settings in [*cases.values(), cases["sigmoid"] | {"tune": "last:1"}]:
        expected = whole_batch(settings, tmp_path)
        is_learned = settings["objective.image_text_temperature"] == "model"
        assert ("objective.image_text.logit_scale" in expected["gradients"]) == is_learned
        for more in ({"train.micro_batch": 1}, {"train.micro_batch": 4, "train.checkpoint_activations": True}):
            job = gradient_job(settings, tmp_path, **more)
            worker.gradients(**job)
            assert_same_gradients(torch.load(job["out"]), expected)


@pytest.mark.parametrize("processes", [2, 3])
def test_gradients_do_not_depend_on_the_processes(cases, tmp_path, processes):
    jobs, expected = [], []
    for name in cases if processes == 2 else ("softmax", "sigmoid", "a rank with nothing"):  # three share 14 unevenly
        settings = cases[name]
        whole = whole_batch(settings, tmp_path)
        for micro_batch, fsdp in [(100, False), (2, False), *[(3, True)] * (name != "batch norm")]:
            job = gradient_job(settings, tmp_path, **{"train.micro_batch": micro_batch})
            jobs.append(job | {"do": "gradients", "fsdp": fsdp})
            expected.append(whole)
    code, output = launch(processes, jobs, tmp_path)
    assert code == 0, output
    for job, whole in zip(jobs, expected, strict=True):
        found = torch.load(job["out"])
        assert found["processes"] == processes
        assert_same_gradients(found, whole)


def test_both_passes_over_a_chunk_see_the_same_dropout(quick, monkeypatch):
    from mmcontent.training.grad_cache import GradCache

    forward, seen = GradCache._forward, []

    def record(gradients, encoder, chunk):
        output = forward(gradients, encoder, chunk)
        if encoder is gradients.student:
            seen.append(output[0].detach())
            with torch.no_grad():
                seen.append(forward(gradients, encoder, chunk._replace(seed=0))[0])
        return output

    monkeypatch.setattr(GradCache, "_forward", record)
    mmcontent.train(quick | {"lora.dropout": 0.5, "train.micro_batch": 5, "train.lr": 0.01}, tune="lora")
    first, other_masks, second = seen[-6], seen[-5], seen[-2]
    torch.testing.assert_close(first, second)
    assert (first - other_masks).abs().max() > 1e-3


def test_accelerate_launch_on_two_nodes_and_with_fsdp_gives_the_same_model(quick, tmp_path):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "validation.queries": "world:queries:4", "train.batch_size": 11}
    quick |= {"objective.bank": 1, "train.patch_dropout": 0.5, "train.workers": 1}
    alone = mmcontent.train(quick)
    where = ["--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    command = ["train", *words(quick | {"output": tmp_path / "nodes"})]
    nodes = [start(*accelerate("multi_node.yaml", *where, "--machine_rank", rank), *command) for rank in (0, 1)]
    outcomes = [finish(node) for node in nodes]
    command = ["train", *words(quick | {"output": tmp_path / "fsdp"})]
    outcomes.append(finish(start(*accelerate("fsdp2.yaml", "--main_process_port", free_port()), *command)))
    assert [code for code, _ in outcomes] == [0, 0, 0], outcomes
    assert "2 processes" in outcomes[0][1] and "2 processes, sharded" in outcomes[2][1]
    for run in (tmp_path / "nodes", tmp_path / "fsdp"):
        assert_same_weights(run, quick["output"], atol=1e-4)
        assert [e.get("lr") for e in log_of(run)] == [e.get("lr") for e in log_of(quick["output"])]
        after = json.loads((run / "results.json").read_text())["after"]["identity"]
        assert after["metrics"] == pytest.approx(alone["after"]["identity"]["metrics"])


def strike(processes, settings, folder, **how):
    return launch(processes, [{"do": "command", "settings": settings, **how}], folder)


def test_a_killed_or_stopped_run_resumes_to_the_same_weights(quick, tmp_path):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "train.steps": 12, "train.save_every": 2}
    unbroken = {"do": "train", "settings": quick | {"output": tmp_path / "unbroken"}}
    assert strike(1, quick, tmp_path, signal_name="SIGKILL", moment="step", step=3)[0] == -9
    code, output = strike(1, quick, tmp_path, signal_name="SIGKILL", moment="save", step=6)
    assert code == -9 and "Resuming at step 2" in output
    code, output = strike(1, quick, tmp_path, signal_name="SIGINT", moment="step", step=6)
    assert code == 130 and "Resuming at step 4" in output and "saved at step 7" in output
    assert "Traceback" not in output
    code, output = launch(1, [{"do": "train", "settings": quick}, unbroken], tmp_path)
    assert code == 0 and "Resuming at step 7" in output
    assert_same_weights(quick["output"], tmp_path / "unbroken")
    assert not list(Path(quick["output"]).rglob(".partial*"))


def test_a_failing_rank_ends_the_job_and_other_processes_resume_it(quick, tmp_path):
    quick |= {"tune": "last:1", "train.lr": 1e-3, "train.steps": 8, "train.save_every": 2}
    mmcontent.train(quick, output=tmp_path / "unbroken")
    assert strike(2, quick, tmp_path, signal_name="SIGKILL", moment="step", step=3, rank=1)[0] != 0
    _, output = strike(2, quick, tmp_path, signal_name="SIGTERM", moment="step", step=4, rank=1, fsdp=True)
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
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    code, output = finish(start(*launcher, late_collective.__file__))
    assert code == 0, output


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
