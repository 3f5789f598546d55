import csv
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.engines.composer import Composer
from mmcontent.variants.gate.descriptors import as_generated
from mmcontent.variants.gate.identity import IdentityGate, threshold
from mmcontent.variants.planning import VariantMaker
from support.drawings import draw
from support.helpers import recipe


def gate_on(records, model):
    settings = recipe({"gate.model": model, "variants.size": 128, "variants.per_image": 1})
    maker = VariantMaker(DatasetScan.of(records), settings)
    return maker, IdentityGate(maker.sources, list(maker.counts), maker.settings)


def reasons(gate, made):
    gate.prepare([order for order, _ in made])
    return [verdict.reason for verdict in gate.judge(made)]


@pytest.mark.real_model
@pytest.mark.parametrize("with_classes", [True, False])
def test_the_gate_tells_an_object_from_a_stranger_of_its_class(with_classes):
    own, strangers = (read_records(f"world:{split}:18") for split in ("train", "gallery"))
    own = own if with_classes else [replace(record, label=None) for record in own]
    maker, gate = gate_on(own, "facebook/dinov2-small")
    impostor = VariantMaker(DatasetScan.of(strangers), maker.recipe).composer
    orders = [maker.composer.order(index, 0, index, "compose") for index in range(18)]
    assert reasons(gate, list(maker.composer.paint(orders))).count(None) >= 16
    assert reasons(gate, list(impostor.paint(orders))).count("the object drifted") >= 15


def test_each_fault_has_its_reason(tmp_path, models):
    records = [Record(draw(tmp_path / f"{name}.png", name), name, "a shirt") for name in ("red", "blue", "green")]
    maker, gate = gate_on(records, models("dino"))
    order = maker.engines["compose"].plan(0, 0, 0)
    true, recoloured = (maker.engines["compose"].paint_one(order._replace(source=shown)) for shown in (0, 1))
    untouched, blank = as_generated(maker.sources.load(0, 100)), true._replace(pixels=np.zeros_like(true.pixels))
    assert reasons(gate, [(order, one) for one in (true, recoloured, untouched, blank)]) == [
        None,
        "the object drifted",
        "changed too little",
        "blank",
    ]
    lookalike = order._replace(identity="other")
    assert reasons(gate, [(lookalike, true), (lookalike, recoloured)]) == ["the object did not change", None]


@pytest.mark.parametrize("instances", [1, 2])
def test_an_instance_with_no_rival_but_its_twin_passes(catalog, tmp_path, models, instances):
    near_duplicates = [replace(read_records(catalog)[0], instance=str(index)) for index in range(instances)]
    settings = recipe({"gate.model": models("dino"), "variants.size": 96, "variants.per_image": 4})
    assert len(VariantMaker(DatasetScan.of(near_duplicates), settings).for_training(tmp_path / "out")) == 4 * instances


def test_the_threshold_lies_in_the_gap_and_never_costs_more_than_allowed():
    true = np.linspace(0.6, 1, 101)
    assert threshold(true, true - 0.8, keep=1) == pytest.approx(0.4)
    assert (true >= threshold(true, true - 0.1, keep=0.9)).mean() == pytest.approx(0.9, abs=0.011)


def test_a_drifted_variant_is_replaced_and_every_verdict_is_kept(cli, catalog, tmp_path, models, monkeypatch):
    hostile = '=<script>alert("a")</script>'
    records = read_records(catalog)
    write_manifest(catalog, [replace(records[0], instance=hostile, caption=hostile), *records[1:]])
    paint, swapped = Composer.paint_one, []

    def swap_once(composer, order):
        if (order.source, order.position) == (0, 0) and not swapped:
            swapped.append(order)
            order = order._replace(source=6)
        return paint(composer, order)

    monkeypatch.setattr(Composer, "paint_one", swap_once)
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    out = tmp_path / "out"
    assert cli("variants", catalog, "--out", out, "--per-image", 2, f"gate.model={models('dino')}").code == 0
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
    monkeypatch.setattr(Composer, "paint_all", lambda _, orders: [pytest.fail("painted again") for _ in orders])
    monkeypatch.delattr(IdentityGate, "judge")
    assert cli("variants", catalog, "--out", tmp_path / "b", "--per-image", 2, f"gate.model={models('dino')}").code == 0
    assert list(csv.DictReader((tmp_path / "b/verdicts.csv").open())) == rows

    assert cli("variants", catalog, "--out", out, "--per-image", 2, "--no-gate").code == 0
    assert out / rows[0]["image"] in {record.image for record in read_records(out)}
    assert not (out / "verdicts.csv").exists()


def test_a_gate_model_that_cannot_load_is_an_error(cli, catalog, tmp_path):
    result = cli("variants", catalog, "--out", tmp_path / "out", f"gate.model={tmp_path}")
    assert result.code == 2 and "gate.model" in result.err and "--no-gate" in result.err
