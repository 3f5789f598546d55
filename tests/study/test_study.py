import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import special

import mmcontent
from mmcontent.config.settings import read_settings
from mmcontent.study import compare, latents, simulator
from support.helpers import words


def rng():
    return np.random.default_rng(0)


def test_a_positive_on_the_sphere_is_von_mises_fisher():
    first, second = latents.Sphere(rng(), concentration=10).pairs(20_000)
    torch.testing.assert_close(second.norm(dim=1), torch.ones(20_000))
    assert (first * second).sum(dim=1).mean() == pytest.approx(special.iv(5, 10) / special.iv(4, 10), abs=0.005)


@pytest.mark.parametrize("causal", [False, True])
def test_a_positive_keeps_the_content_and_changes_the_style_by_chance(causal):
    first, second = latents.ContentAndStyle(rng(), 0.75, correlated=causal, causal=causal).pairs(4000)
    assert torch.equal(first[:, :5], second[:, :5])
    assert (first[:, 5:] != second[:, 5:]).float().mean() == pytest.approx(0.75, abs=0.02)
    assert (simulator.r2(first[:, :5], first[:, 5:], linear=True) > 0.3) == causal


@pytest.mark.parametrize("model", "AB")
def test_each_kind_of_positives_shares_what_it_says(model):
    shared = {}
    for positives in ("class", "caption", "instance"):
        first, second = latents.Objects(rng(), model, positives).pairs(500)
        parts = [(one[:, :3], one[:, 3:5].sign(), one[:, 3:7], one[:, 7:]) for one in (first, second)]
        shared[positives] = [torch.equal(*pair) for pair in zip(*parts, strict=True)]
    assert shared == {
        "class": [True, False, False, False],
        "caption": [True, True, False, False],
        "instance": [True, True, True, False],
    }
    assert (simulator.r2(first[:, 3:7], first[:, :3]) > 0.5) == (model == "B")  # there identity decides the class


def test_r2_is_scored_on_points_that_were_not_fitted():
    points, noise = torch.tensor(rng().standard_normal((2, 600, 2)))
    assert simulator.r2(points, points.square()) > 0.95 > 0.1 > simulator.r2(points, points.square(), linear=True)
    assert simulator.r2(points, noise) < 0.03


@pytest.mark.slow
def test_training_recovers_content_and_drops_style(monkeypatch):
    for name, value in {"PROBE_POINTS": 500, "MIXING_CANDIDATES": 3000, "MIXING_LAYERS": 1}.items():
        monkeypatch.setattr(simulator, name, value)
    process = latents.ContentAndStyle(rng(), 1, correlated=False, causal=False)
    size = simulator.SimulationSize(width=128, batch_size=128, steps=500, lr=3e-3, is_short=True)
    before = simulator.simulate(process, size._replace(steps=0), 0, torch.device("cpu"), "")
    after = simulator.simulate(process, size, 0, torch.device("cpu"), "")
    assert before["content_r2"] < 0.4 < 0.7 < after["content_r2"]  # so short a run finds four of five dimensions
    assert after["style_r2"] < 0.1 < before["style_r2"]


@pytest.mark.slow
def test_every_simulation_runs_and_writes_its_row(cli, tmp_path, monkeypatch):
    for name, value in {"PROBE_POINTS": 50, "MIXING_CANDIDATES": 3000}.items():
        monkeypatch.setattr(simulator, name, value)
    result = cli("study", "identifiability", "--steps", 1, "--json", tmp_path / "all.json")
    rows = json.loads((tmp_path / "all.json").read_text())
    studies = list(dict.fromkeys(row["study"] for row in rows))
    assert studies == ["zimmermann", "kugelgen", "daunhawer", "model_a", "model_b"]
    assert len(rows) == 12 and all({"setting", "content_r2", "style_r2"} <= set(row) for row in rows)
    assert "(0.80)" in result.out and "…" not in result.out
    result = cli("study", "identifiability", "--size", "published", "--steps", 1, "--study", "zimmermann")
    assert "zimmermann" in result.out and "kugelgen" not in result.out


@pytest.fixture
def comparison(quick, tmp_path):
    (tmp_path / "suite.yaml").write_text("title: T\nsets: {w: {data: 'world:queries:6', gallery: 'world:gallery:6'}}")
    shared = words({key: value for key, value in quick.items() if key != "output"})
    return ["study", "compare", *shared, "--suite", tmp_path / "suite.yaml", "--out", tmp_path / "out"]


@pytest.mark.slow
def test_a_comparison_chooses_on_validation_and_scores_every_seed(cli, comparison, tmp_path):
    (tmp_path / "my|way.yaml").write_text("objective: {keep: 0}")
    result = cli(
        *comparison, "recipes/rivals/flyp.yaml", tmp_path / "my|way.yaml", "--seeds", 2, "--tune", "train.lr=0,0.01"
    )
    assert result.code == 0, result.err
    base, *rows = json.loads((tmp_path / "out/compare.json").read_text())["rows"]
    assert [row["name"] for row in (base, *rows)] == ["base", "flyp", "my|way"]
    for row in rows:
        runs, validated = tmp_path / "out/runs" / row["name"], {}
        for run in runs.glob("*seed-0"):
            metrics = json.loads((run / "results.json").read_text())["after"]["identity"]["metrics"]
            validated[read_settings(run / "recipe.yaml")["train.lr"]] = metrics["map"] + metrics["text_acc1"]
        assert validated[str(float(row["chosen"]["train.lr"]))] == max(validated.values()) > min(validated.values())
        assert row["validation"]["seeds"][0] == pytest.approx(max(validated.values()) / 2)
        (second,) = runs.glob("*seed-1")
        direct = mmcontent.evaluate_identity("world:queries:6", second, gallery="world:gallery:6")["metrics"]["map"]
        figure = row["figures"]["w: mAP"]
        assert figure["seeds"][1] == direct and figure["deviation"] == pytest.approx(np.std(figure["seeds"], ddof=1))
    assert "| my\\|way |" in (tmp_path / "out/compare.md").read_text()
    assert Image.open(tmp_path / "out/compare.png").width > 600


def test_with_no_real_queries_a_comparison_chooses_by_zero_shot_accuracy(cli, comparison, tmp_path, monkeypatch):
    """The synthetic queries favour the other rate."""

    def results(recipe):
        identity = {"metrics": {"map": recipe.train.lr}}
        zeroshot = {"metrics": {"acc1": 1 - recipe.train.lr}}
        return {"synthetic": True, "interpolate": 1, "after": {"identity": identity, "zeroshot": zeroshot}}

    monkeypatch.setattr(compare, "run_recipe", results)
    monkeypatch.setattr(compare, "_score", lambda *_: {"w: mAP": 0.5})
    zeroshot = ["validation.queries=", "validation.gallery=", "validation.zeroshot=world:train:8"]
    assert cli(*comparison, "recipes/rivals/instance.yaml", *zeroshot, "--tune", "train.lr=0.5,0.25").code == 0
    row = json.loads((tmp_path / "out/compare.json").read_text())["rows"][1]
    assert (row["chosen"], row["validation"]["mean"]) == ({"train.lr": "0.25"}, 0.75)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "no recipe to compare"),
        (["recipes/rivals/flyp.yaml", "nowhere.yaml"], "nowhere.yaml is not a file"),
        (["recipes/rivals/flyp.yaml"] * 2, "same file name"),
        (["recipes/rivals/flyp.yaml", "seed=1"], "--seeds"),
        (["recipes/rivals/flyp.yaml", "--tune", "train.lr"], "Cannot read --tune"),
        (["recipes/rivals/flyp.yaml", "--tune", "train.lr=1,fast"], "train.lr=fast"),
        (
            ["recipes/rivals/flyp.yaml", "--tune", "train.lr=0,1", "validation.queries=", "validation.gallery="],
            "no real",
        ),
    ],
)
def test_a_bad_comparison_stops_before_it_trains(cli, comparison, tmp_path, more, message):
    result = cli(*comparison, *more)
    assert result.code == 2 and message in result.err and not (tmp_path / "out").exists()


def test_studies_refuse_the_users_files_before_they_start(cli, comparison, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "compare.md").write_text("mine")
    commands = [
        [*comparison, "recipes/rivals/flyp.yaml"],
        ["study", "world", "--out", out],
        ["study", "identifiability", "--json", out / "compare.md"],
    ]
    for command in commands:
        result = cli(*command)
        assert result.code == 2 and "compare.md" in result.err and "--overwrite" in result.err
    assert {path.name: path.read_text() for path in out.iterdir()} == {"compare.md": "mine"}
