import csv
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants import gate as identity
from mmcontent.variants.engines.base import ENGINES, Engine, engine_names
from mmcontent.variants.gate import IdentityGate, as_generated, threshold
from mmcontent.variants.sources import Sources
from support.drawings import draw
from support.variants import settings, vary

STORE = "store"


@pytest.fixture(autouse=True)
def fewer_trials(monkeypatch):
    monkeypatch.setattr(identity, "TRIALS", 16)


def gate_on(records, model):
    chosen = settings({"gate.model": model, "cache": True}, size=128, per_image=1, vocabulary=STORE)
    sources = Sources(DatasetScan.of(records), chosen)
    return ENGINES.get("compose")(sources, chosen), IdentityGate(sources, range(len(records)), chosen)


def reasons(gate, made):
    gate.prepare([spec for spec, _ in made])
    return [verdict.reason for verdict in gate.judge(made)]


@pytest.mark.real_model
def test_the_gate_tells_an_object_from_a_stranger_of_its_class():
    engine, gate = gate_on(read_records("world:train:18"), "facebook/dinov2-small")
    impostor = engine.for_sources(Sources(DatasetScan.of(read_records("world:gallery:18")), engine.settings))
    specs = [engine.plan(index, 0, index) for index in range(18)]
    assert reasons(gate, list(engine.paint_all(specs))).count(None) >= 16
    assert reasons(gate, list(impostor.paint_all(specs))).count("the object drifted") >= 15


@pytest.mark.slow
@pytest.mark.parametrize("max_exact", [1024, 2])
def test_each_fault_has_its_reason(tmp_path, models, monkeypatch, max_exact):
    monkeypatch.setattr(identity, "MAX_EXACT", max_exact)
    records = [Record(draw(tmp_path / f"{name}.png", name), name, "a shirt") for name in ("red", "blue", "green")]
    engine, gate = gate_on(records, models("dino"))
    spec = engine.plan(0, 0, 0)
    true, recoloured = (engine.paint_one(spec._replace(source=shown)) for shown in (0, 1))
    untouched, blank = as_generated(engine.sources.load(0, 100)), true._replace(pixels=np.zeros_like(true.pixels))
    assert reasons(gate, [(spec, one) for one in (true, recoloured, untouched, blank)]) == [
        None,
        "the object drifted",
        "changed too little",
        "blank",
    ]
    lookalike = spec._replace(identity="other")
    assert reasons(gate, [(lookalike, true), (lookalike, recoloured)]) == ["the object did not change", None]


@pytest.mark.slow
@pytest.mark.parametrize("instances", [1, 2])
def test_an_instance_with_no_negative_but_its_copy_passes(catalog, tmp_path, models, instances):
    near_duplicates = [replace(read_records(catalog)[0], instance=str(index)) for index in range(instances)]
    gate = {"gate.enabled": True, "gate.model": models("dino")}
    made = vary(near_duplicates, tmp_path / "out", gate, size=96, per_image=4, vocabulary=STORE)
    assert len(made.variants) == 4 * instances


def test_the_threshold_lies_in_the_gap_and_never_costs_more_than_allowed():
    true = np.linspace(0.6, 1, 101)
    assert threshold(true, true - 0.8, keep=1) == pytest.approx(0.4)
    assert (true >= threshold(true, true - 0.1, keep=0.9)).mean() == pytest.approx(0.9, abs=0.011)


@pytest.mark.slow
def test_a_drifted_variant_is_replaced_and_every_verdict_is_kept(cli, catalog, tmp_path, models, monkeypatch):
    hostile = '=<script>alert("a")</script>'
    records = read_records(catalog)
    write_manifest(catalog, [replace(records[0], instance=hostile, caption=hostile), *records[1:]])
    engine = ENGINES.get("compose")
    paint = engine.paint_one
    swapped = []
    options = ["--per-image", 2, "--size", 128, "--vocabulary", STORE]
    gate = ["gate.enabled=true", f"gate.model={models('dino')}"]

    def swap_once(composer, spec):
        if (spec.source, spec.position) == (0, 0) and not swapped:
            swapped.append(spec)
            spec = spec._replace(source=6)
        return paint(composer, spec)

    monkeypatch.setattr(engine, "paint_one", swap_once)
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    out = tmp_path / "out"
    assert cli("variants", catalog, "--out", out, *options, *gate).code == 0
    rows = list(csv.DictReader((out / "verdicts.csv").open()))
    assert (rows[0]["verdict"], rows[0]["reason"], rows[0]["instance"]) == (
        "rejected",
        "the object drifted",
        f"'{hostile}",
    )
    kept = {out / row["image"] for row in rows if row["verdict"] == "kept"}
    assert {record.image for record in read_records(out)} == kept and len(kept) == 16

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((out / "gate.html").read_text())
    assert "script" not in tags and hostile in texts and tags.count("img") == 8 + len(rows)

    # Another run takes pictures and verdicts from the cache.
    monkeypatch.setattr(engine, "paint_all", lambda _, specs: [pytest.fail("painted again") for _ in specs])
    monkeypatch.delattr(IdentityGate, "judge")
    assert cli("variants", catalog, "--out", tmp_path / "b", *options, *gate).code == 0
    assert list(csv.DictReader((tmp_path / "b/verdicts.csv").open())) == rows

    assert cli("variants", catalog, "--out", out, *options, "--no-gate").code == 0
    assert out / rows[0]["image"] in {record.image for record in read_records(out)}
    assert not (out / "verdicts.csv").exists()


def test_the_page_names_no_folder_or_token(tmp_path):
    class Plain(Engine):
        def paint(self, source, spec):
            return source.image

    image = draw(tmp_path / "a.png", "red")
    ids = [str(image), "https://host.example/private/b.png?token=secret", "C:\\private\\c.png", "shirts/red"]
    records = [*(Record(image, name) for name in ids), Record(image, "private/d.png", has_id=False)]
    vary(records, tmp_path / "out", engine=engine_names(Plain), per_image=1)
    page = re.sub('src="data:[^"]*"', "", (tmp_path / "out/gate.html").read_text())
    assert all(f">{name}<" in page for name in ("a.png", "b.png", "c.png", "d.png", "shirts/red"))
    assert not any(secret in page for secret in (tmp_path.name, "private", "secret"))


def test_a_gate_model_that_cannot_load_is_an_error(cli, catalog, tmp_path):
    gate = ["gate.enabled=true", f"gate.model={tmp_path}"]
    result = cli("variants", catalog, "--out", tmp_path / "out", "--vocabulary", STORE, *gate)
    assert result.code == 2 and "gate.model" in result.err and "--no-gate" in result.err
