import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import mmcontent
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records

SCRIPTS = Path(__file__).parents[1] / "evaluation"
BENCHMARK = runpy.run_path(str(SCRIPTS / "benchmark.py"))


def test_held_out_objects_are_in_one_manifest_only(tmp_path):
    records = read_records("world:train:8")
    write_manifest(tmp_path / "all.csv", [replace(one, label="ab"[index % 2]) for index, one in enumerate(records)])
    train, val = map(read_records, BENCHMARK["hold_out"](tmp_path / "all.csv", tmp_path / "split"))
    assert sorted(one.label for one in val) == ["a", "a", "b", "b"]
    assert sorted(one.instance for one in train + val) == sorted(one.instance for one in records)


def test_missing_data_is_named_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit):
        BENCHMARK["main"]([str(tmp_path), str(tmp_path / "out"), "--sets", "lions"])
    assert "mmcontent prepare lions" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_table_holds_what_eval_identity_gives_for_the_base_and_the_export(tmp_path):
    gallery = tmp_path / "signs/catalog.csv"
    queries = tmp_path / "signs/val.csv"
    write_manifest(gallery, read_records("world:gallery:6"))
    write_manifest(queries, read_records("world:queries:6"))
    write_manifest(tmp_path / "art/manifest.csv", read_records(queries))
    keys = "model=tiny:siglip train.steps=3 variants.per_image=2 variants.size=48 gate.enabled=false masks.auto=false"
    BENCHMARK["main"]([str(tmp_path), str(tmp_path / "out"), *keys.split(), "--sets", "signs", "--baseline=tiny:clip"])

    (result,) = json.loads((tmp_path / "out/val.json").read_text())["results"]
    values = [entry["value"] for entry in result["identity"]["map"]["values"]]
    for value, model in zip(values[::2], ("tiny:siglip", tmp_path / "out/signs-0/export", "tiny:clip"), strict=True):
        assert value == pytest.approx(mmcontent.evaluate_identity(queries, model, gallery=gallery)["metrics"]["map"])
    assert result["cost"]["processor_minutes"] > 0 and set(result["zeroshot"]) == {"art"}
    assert (tmp_path / "out/val.md").read_text().splitlines()[2].startswith("| signs | 0 | Top-1 |")


@pytest.mark.slow
def test_the_speed_benchmark_runs_both_trainers_and_ours_needs_fewer_operations(tmp_path):
    flags = "--model=ViT-S-32-alt --only=full --images=4 --batch=2 --steps=2 --repeats=1"
    subprocess.run([sys.executable, SCRIPTS / "speed.py", tmp_path, *flags.split()], check=True)
    figures = json.loads((tmp_path / "speed.json").read_text())["full"]
    assert 0 < figures["ours"]["flops"] < figures["peer"]["flops"]


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.py")), ids=lambda one: one.name)
def test_every_script_imports(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    assert callable(runpy.run_path(str(script))["main"])
