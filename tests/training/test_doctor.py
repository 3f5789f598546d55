import json
from pathlib import Path

import pytest
import torch

from mmcontent import doctor
from mmcontent.training import step

pytestmark = pytest.mark.slow


def test_a_sound_machine_passes_and_its_report_holds_no_token_or_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(doctor, "cache_home", lambda: Path.home() / "cache")
    result = cli("doctor", "--json", tmp_path / "doctor.json")
    assert result.code == 0, result.out
    report = json.loads((tmp_path / "doctor.json").read_text())
    assert [check["name"] for check in report["checks"]][:3] == ["cache", "gradients in fp32", "gradients in bf16"]
    assert report["machine"]["Cache"] == "~/cache" and f"torch {torch.__version__.partition('+')[0]}" in result.out
    assert "hf_secret" not in result.out and "ACCELERATE_MIXED_PRECISION=bf16" in result.out


def test_a_wrong_gradient_is_found(cli, monkeypatch):
    doctor._cpu_gradient()
    gradient = step._gradient
    monkeypatch.setattr(step, "_gradient", lambda embeddings: 2 * gradient(embeddings))
    result = cli("doctor")
    assert result.code == 1 and "FAILED   gradients in fp32: 1.0e+00 from the CPU's" in result.out
