import json
from pathlib import Path

import pytest

from mmcontent.training.doctor import probes
from mmcontent.training.doctor.checks import Check, run_check
from mmcontent.training.doctor.environment import describe_machine
from mmcontent.training.doctor.gradients import GradientChecker
from mmcontent.training.grad_cache import GradCache


@pytest.mark.slow
def test_a_sound_machine_passes_alone_and_with_two_processes(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    result = cli("doctor", "--json", tmp_path / "doctor.json")
    assert result.code == 0, result.out
    statuses = {one["name"]: one["status"] for one in json.loads((tmp_path / "doctor.json").read_text())["checks"]}
    checked = ("gradients in bf16", "collectives", "gradients with DDP", "gradients with FSDP2", "extra lora")
    assert {statuses[name] for name in checked} == {"ok"} and statuses["gradients in fp16"] == "skipped"


def test_a_wrong_gradient_is_found(monkeypatch):
    checker = GradientChecker()
    check = Check("gradients", lambda: checker.check("tiny:clip", {"tune": "last:1"}), "Try again.")
    assert run_check(check, timeout=120).status == "ok"
    accumulate = GradCache.accumulate
    monkeypatch.setattr(GradCache, "accumulate", lambda *given: [accumulate(*given), accumulate(*given)][1])
    outcome = run_check(check, timeout=120)
    assert (outcome.status, outcome.detail) == ("failed", "1.0e+00 from the CPU's, and the limit is 0.001. Try again.")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("mmcontent.training.doctor.environment.version", lambda _: None)
    outcome = run_check(Check("extra", lambda: probes.extra("lora")), timeout=120)
    assert outcome.status == "skipped" and "pip install '.[lora]'" in outcome.detail


def test_the_report_holds_no_token_and_no_home_folder(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    monkeypatch.setenv("MMCONTENT_CACHE", str(Path.home() / "scratch"))
    machine = describe_machine()
    assert "hf_secret" not in str(machine) and "NCCL_P2P_DISABLE=1" in machine["Variables"]
    assert machine["Cache"] == "~/scratch/mmcontent"
