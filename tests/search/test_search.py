import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn.functional import normalize

import mmcontent
from mmcontent import Gallery, Subspace, UserError
from mmcontent.cli.gallery import ScoringName
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.search.descriptors import describe_images
from mmcontent.search.scoring import SCORINGS, Scorer, compose_query
from mmcontent.utils import cache
from support.helpers import noise_image

MODEL = ["--model", "tiny:clip"]


@pytest.fixture
def searches(cli, tmp_path):
    """The JSON of a `search` command."""

    def run(*words):
        result = cli("search", *words, "--json", tmp_path / "found.json")
        assert result.code == 0, result.err
        return json.loads((tmp_path / "found.json").read_text())["searches"]

    return run


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_search_by_image_and_text(cli, searches, catalog, tmp_path):
    out = tmp_path / "gallery.parquet"
    stranger = tmp_path / "noise.png"
    noise_image(0).save(stranger)
    cli("embed", "world:queries:6", *MODEL, "--out", out)
    cli("embed", catalog, *MODEL, "--out", out)
    record = read_records(catalog)[2]
    queries = ["--image", record.image, "--image", stranger, "--text", "a red mug"]
    own, _, worded = (one["matches"] for one in searches(out, *MODEL, *queries))
    assert (own[0]["instance"], own[0]["score"]) == (record.instance, pytest.approx(1))
    assert len({match["instance"] for match in own}) == 5
    gallery = Gallery.open(out, mmcontent.load("tiny:clip"))
    scores = gallery.embeddings @ gallery.model.embed_texts("a photo of a red mug.")[0]
    assert len(scores) == 32 and worded[0]["instance"] == gallery.rows[scores.argmax()]["instance"]
    printed = cli("search", catalog, *MODEL, *queries[:4], "--threshold", 0.99).out
    assert f"{stranger}: not in the gallery" in printed and record.instance in printed


def test_the_command_scores_in_full_unless_told_otherwise(searches):
    assert tuple(ScoringName) == SCORINGS
    model = mmcontent.load("tiny:clip")
    records = read_records("world:queries:6")
    query = read_records("world:gallery:4")[0].image
    best = {}
    for scoring in SCORINGS:
        scorer = Scorer.from_records(model, records, scoring, "a photo of {}.")
        best[scoring] = scorer.scores(describe_images(model, [query], scorer.uses_patches)).max().item()
        options = [] if scoring == "full" else ["--scoring", scoring]
        [found] = searches("world:queries:6", *MODEL, "--image", query, *options)
        assert (found["scoring"], found["matches"][0]["score"]) == (scoring, pytest.approx(best[scoring], abs=2e-3))
    assert abs(best["full"] - best["cosine"]) > 0.01


def test_a_picture_and_words_find_pictures(cli, searches):
    gallery = Gallery.of("world:queries:2", mmcontent.load("tiny:clip"))
    photo = gallery.rows[0]["image"]
    query = compose_query(gallery.model, gallery.embeddings[:1], ["on a shelf"], gallery.embeddings)[0]
    expected = [gallery.rows[at]["image"] for at in (gallery.embeddings @ query).topk(5).indices]
    assert [match.image for match in gallery.search(image=photo, text="on a shelf")] == expected
    [found] = searches("world:queries:2", *MODEL, "--image", photo, "--where", "on a shelf")
    assert [match["image"] for match in found["matches"]] == expected
    assert len(gallery.search(image=photo, text=["on a shelf", "in snow"])) == 2
    assert "--where needs" in cli("search", "world:queries:2", *MODEL, "--text", "a", "--where", "b").err


def test_an_image_only_model_searches_by_picture(cli, models, catalog):
    model = ["--model", models("dino")]
    record = read_records(catalog)[1]
    result = cli("search", catalog, *model, "--image", record.image)
    assert f"1.000  {record.instance}" in result.out and "pictures, patches" in result.err
    assert cli("search", catalog, *model, "--text", "a mug").code == 2


def test_ids_are_printed_as_text_and_a_query_does_not_walk_the_cache(cli, catalog, tmp_path, monkeypatch):
    record = replace(read_records(catalog)[0], instance="\x1b[2J[red]mug")
    noise_image(41).save(record.image)
    write_manifest(catalog, [record])
    monkeypatch.setattr(cache.os, "walk", None)
    printed = cli("search", catalog, *MODEL, "--image", record.image).out
    assert "\\x1b[2J[red]mug" in printed and "\x1b" not in printed


def test_search_and_project_keep_to_the_output_rule(cli, catalog, tmp_path):
    mine = tmp_path / "mine"
    mine.write_text("notes")
    for command in (["search", "--text", "a mug", "--json"], ["project", "--labels", "class", "--out"]):
        command = [command[0], catalog, *MODEL, *command[1:]]
        assert "--overwrite" in cli(*command, mine).err
        assert "which is read from" in cli(*command, catalog, "--overwrite").err
        assert cli(*command, mine, "--overwrite").code == cli(*command, mine).code == 0


def test_a_labelled_property_can_be_kept_or_taken_away():
    things, styles = np.divmod(np.arange(60), 3)
    points = normalize(noise(20, 48)[things] + 3 * noise(3, 48, seed=1)[styles])
    subspace = Subspace.from_labels(points, styles.tolist())
    assert len(subspace.basis) == 2
    assert adjusted_rand_score(styles, mmcontent.cluster(subspace.onto(points))) == 1
    assert adjusted_rand_score(things, mmcontent.cluster(subspace.away(points))) == 1
    torch.testing.assert_close(subspace.away(points).norm(dim=1), torch.ones(60))
    with pytest.raises(UserError, match="two different"):
        Subspace.from_labels(points, ["same"] * 60)


def test_queries_follow_their_gallery_into_a_projection(cli, catalog, tmp_path):
    phrases = ["on a beach", "in the snow", "a sketch of"]
    record = read_records(catalog)[0]
    options = [word for phrase in phrases for word in ("--words", phrase)]
    assert "away from 2" in cli("project", catalog, *MODEL, *options, "--out", tmp_path / "a.parquet").out
    gallery = Gallery.open(tmp_path / "a.parquet", mmcontent.load("tiny:clip"))
    gallery.add("world:gallery:4")
    assert (gallery.embeddings @ Subspace.from_words(gallery.model, phrases).basis.T).abs().max() < 1e-3
    assert gallery.search(image=record.image, scoring="full")[0][:2] == (record.instance, pytest.approx(1, abs=1e-5))
    assert cli("project", catalog, *MODEL, "--words", "light", "--out", tmp_path / "b.parquet").code == 0
    assert "onto" in cli("project", catalog, *MODEL, "--labels", "class", "--onto", "--out", tmp_path / "c.parquet").out
    assert "It has: image" in cli("project", catalog, *MODEL, "--labels", "size", "--out", tmp_path / "d.parquet").err
