import json
from pathlib import Path

import pytest

from mmcontent.doctor import checks
from mmcontent.doctor.checks import Check, run_checks
from mmcontent.doctor.environment import describe_machine
from mmcontent.training import step


@pytest.mark.slow
def test_a_sound_machine_passes_alone_and_with_two_processes(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = cli("doctor", "--json", tmp_path / "doctor.json")
    assert result.code == 0, result.out
    statuses = {one["name"]: one["status"] for one in json.loads((tmp_path / "doctor.json").read_text())["checks"]}
    checked = ("cache", "gradients in bf16", "gradients with DDP", "gradients with FSDP2", "extra lora")
    assert {statuses[name] for name in checked} == {"ok"} and statuses["gradients in fp16"] == "skipped"


def test_a_wrong_gradient_is_found(monkeypatch):
    check = Check("gradients", lambda: checks.check_gradients({}), "Try again.")
    assert next(run_checks([check], timeout=120)).status == "ok"
    gradient = step._gradient
    monkeypatch.setattr(step, "_gradient", lambda embeddings: 2 * gradient(embeddings))
    (outcome,) = run_checks([check], timeout=120)
    assert (outcome.status, outcome.detail) == ("failed", "1.0e+00 from the CPU's, and the limit is 0.001. Try again.")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(checks, "version", lambda _: None)
    (outcome,) = run_checks([Check("extra", lambda: checks.check_extra("lora"))], timeout=120)
    assert outcome.status == "skipped" and "pip install '.[lora]'" in outcome.detail


def test_the_report_holds_no_token_and_no_home_folder(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    monkeypatch.setenv("MMCONTENT_CACHE", str(Path.home() / "scratch"))
    machine = describe_machine()
    assert "hf_secret" not in str(machine) and "NCCL_P2P_DISABLE=1" in machine["Variables"]
    assert machine["Cache"] == "~/scratch/mmcontent"
