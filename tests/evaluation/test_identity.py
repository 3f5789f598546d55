import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score, roc_curve

import mmcontent
from mmcontent import UserError
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.open_set import OpenSet
from mmcontent.records.images import load_image
from mmcontent.records.manifest import write_manifest, write_rows
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("few", [0, 99])
def test_ranking_equals_scikit_learn(leave_one_out, few, monkeypatch):
    monkeypatch.setattr("mmcontent.search.scoring.SCORES_AT_ONCE", 100)
    monkeypatch.setattr("mmcontent.evaluation.ranking.FEW_MATCHES", few)
    records = [Record(f"{index}.png", str(index % 7)) for index in range(40)]
    points = torch.randn(40, 8, generator=torch.Generator().manual_seed(0))
    queries, gallery = (slice(None), slice(None)) if leave_one_out else (slice(15), slice(15, None))
    task = IdentityTask.of(records[queries], None if leave_one_out else records[gallery])
    ranking = task.rank(points[queries], points[gallery])
    for row, query in enumerate(records[queries]):
        others = [index for index in range(40)[gallery] if index != row]
        truth = np.array([records[index].instance == query.instance for index in others])
        scores = (points[others] @ points[row]).numpy()
        assert ranking.average_precision[row] == pytest.approx(average_precision_score(truth, scores))
        assert ranking.first_match[row] == (scores > scores[truth].max()).sum()


def test_constant_embeddings_score_as_chance_and_are_never_accepted(planted):
    queries, gallery = ([Record(f"{kind}{index}.png", str(index)) for index in range(10)] for kind in "qg")
    scores = IdentityTask.of(queries, gallery).score(planted({one.image: [1, 1] for one in queries + gallery}))
    assert scores.ranking.top.tolist() == [[0, 1, 2, 3, 4]] * 10
    found = [scores.metrics[key].value for key in ("recall@1", "open_set/auroc", "open_set/accepted@10%")]
    assert found == [0.1, 0.5, 0]


def test_queries_without_a_match_are_set_apart(capsys):
    records = [Record("a.png", "a"), Record("b.png", "a"), Record("c.png", "c")]
    task = IdentityTask.of(records, None)
    assert (task.queries, task.unknowns) == (records[:2], records[2:])
    assert "1 of 3 queries" in capsys.readouterr().err
    with pytest.raises(UserError, match="same 'instance' ids"):
        IdentityTask.of(records[:2], records[2:])


def clustered(records, seed=0):
    """Noisy embeddings round a centre for each instance, and closer still within a group."""
    rng = np.random.default_rng(seed)
    centres = {key: rng.normal(size=8) for one in records for key in (one.instance, one.group)}
    return {
        one.image: centres[one.instance] + bool(one.group) * centres[one.group] + rng.normal(size=8) for one in records
    }


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_a_photo_of_the_same_group_is_no_match(planted, leave_one_out):
    records = [
        Record(f"{index}.png", str(index % 5), group=f"video {index % 3}" if index % 4 else None) for index in range(60)
    ]
    queries, gallery = (records, records) if leave_one_out else (records[:25], records[25:])
    model = planted(clustered(records))
    precisions = []
    for query in queries:
        twins = [one for one in gallery if query.group and (one.instance, one.group) == (query.instance, query.group)]
        seen = [one for one in gallery if one is not query and one not in twins]
        scores = model.embed_images([one.image for one in seen]) @ model.embed_images([query.image])[0]
        precisions.append(average_precision_score([one.instance == query.instance for one in seen], scores))
    found = IdentityTask.of(queries, None if leave_one_out else gallery).evaluate(model)
    assert found["metrics"]["map"] == pytest.approx(np.mean(precisions))


def test_an_instance_seen_in_one_group_has_no_match():
    records = [Record(f"{name}{index}.png", name, group=name) for name in "ab" for index in range(2)]
    with pytest.raises(UserError, match="outside its own group"):
        IdentityTask.of(records, None)
    task = IdentityTask.of([*records, Record("a2.png", "a", group="later")], None)
    assert [one.instance for one in task.unknowns] == ["b", "b"]


def test_open_set_metrics_equal_scikit_learns():
    rng = np.random.default_rng(0)
    known, unknown = rng.normal(1, size=300).round(1), rng.normal(size=200).round(1)  # with ties
    truth, scores = np.arange(500) < 300, np.concatenate([known, unknown])
    open_set = OpenSet(known, np.ones(300, bool), unknown, range(500))
    found = open_set.metrics()
    assert found["open_set/auroc"].value == pytest.approx(roc_auc_score(truth, scores))
    false_rates, true_rates, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert open_set.curve() == pytest.approx([true_rates[false_rates <= rate / 100].max() for rate in range(101)])
    assert [found[f"open_set/accepted@{rate}%"].value for rate in (1, 10)] == [
        open_set.curve()[1],
        open_set.curve()[10],
    ]
    assert replace(open_set, is_right=np.arange(300) < 75).curve()[-1] == 0.25


@pytest.mark.parametrize("listed", [6, 9])
def test_the_unknowns_are_the_unmatched_queries_or_else_each_query_without_its_instance(planted, listed):
    queries = [Record(f"q{index}.png", str(index % 9)) for index in range(45)]
    gallery = [Record(f"g{index}.png", str(index % listed)) for index in range(2 * listed)]
    model = planted(clustered(queries + gallery))
    scores = model.embed_images([one.image for one in queries]) @ model.embed_images([one.image for one in gallery]).T
    same = torch.tensor([[query.instance == one.instance for one in gallery] for query in queries])
    known = scores[same.any(dim=1)].amax(dim=1)
    unknown = (scores[~same.any(dim=1)] if listed < 9 else scores.masked_fill(same, -1)).amax(dim=1)
    expected = roc_auc_score([1] * len(known) + [0] * len(unknown), torch.cat([known, unknown]))
    found = IdentityTask.of(queries, gallery).evaluate(model)
    assert found["metrics"]["open_set/auroc"] == pytest.approx(expected)
    assert (found["n"], found["unknown"]) == (5 * listed, 45 - 5 * listed)


def test_retrieval_within_a_class_and_across_domains(planted):
    records = [
        Record(f"{index}.png", str(index % 9), label=str(index % 3), domain=str(index % 2)) for index in range(36)
    ]
    model = planted(clustered(records))
    found = IdentityTask.of(records, None).evaluate(model)["metrics"]
    points = model.embed_images([one.image for one in records])
    for key, shown in [
        ("within_class", lambda a, b: a.label == b.label),
        ("across_domains", lambda a, b: a.domain != b.domain),
    ]:
        precisions = []
        for query, point in zip(records, points, strict=True):
            rows = [row for row, one in enumerate(records) if shown(query, one) and one is not query]
            truth = [records[row].instance == query.instance for row in rows]
            precisions.append(average_precision_score(truth, points[rows] @ point))
        assert found[f"{key}/map"] == pytest.approx(np.mean(precisions))


def test_no_instance_in_two_domains_means_no_row_across_domains(planted):
    records = [
        Record("a", "apple", domain="studio"),
        Record("b", "apple", domain="studio"),
        Record("c", "melon", domain="phone"),
    ]
    found = IdentityTask.of(records, None).evaluate(planted({"a": [1, 0], "b": [1, 0.1], "c": [0, 1]}))["metrics"]
    assert found["recall@1"] == 1 and not [key for key in found if key.startswith("across_domains")]


def test_identity_on_the_command_line(cli, tiny, tmp_path):
    command = ["eval", "identity", "world:queries:12", "--gallery", "world:gallery:12", "--model", "tiny:clip"]
    assert cli(*command, "--template", "{x} {}", "--json", tmp_path / "r.json").code == 0
    result = json.loads((tmp_path / "r.json").read_text())
    model, queries, gallery = tiny, *map(read_records, command[2:5:2])
    asked, truth = model.embed_images([q.image for q in queries]), [q.instance for q in queries]
    for name, known in [
        ("recall@1", model.embed_images([record.image for record in gallery])),
        ("text_acc1", model.embed_texts([f"{{x}} {record.caption}" for record in gallery])),
    ]:
        found = [gallery[index].instance for index in (asked @ known.T).argmax(dim=1)]
        assert result["metrics"][name] == pytest.approx(accuracy_score(truth, found))
    assert result["n"] == 48 and result["prompts"] == [f"{{x}} {record.caption}" for record in gallery]


@pytest.mark.slow
def test_a_dataframe_and_the_splits_query_and_gallery_score_as_two_files_do(tiny, tmp_path):
    queries, gallery = read_records("world:queries:6"), read_records("world:gallery:6")
    expected = mmcontent.evaluate_identity("world:queries:6", tiny, gallery="world:gallery:6")
    frames = [pd.DataFrame([one.columns() | {"image": str(one.image)} for one in part]) for part in (queries, gallery)]
    assert mmcontent.evaluate_identity(frames[0], tiny, gallery=frames[1]) == expected
    both = [replace(one, split="query") for one in queries] + [replace(one, split="gallery") for one in gallery]
    write_manifest(tmp_path / "both.csv", both)
    assert mmcontent.evaluate_identity(tmp_path / "both.csv", tiny) == expected


def with_splits(path, *names):
    """Four photos each of six instances, whose splits repeat `names`."""
    records = [replace(one, split=names[at % len(names)]) for at, one in enumerate(read_records("world:queries:6"))]
    write_manifest(path, records)
    return records


def test_only_held_out_rows_are_scored_unless_another_split_is_asked_for(tiny, tmp_path):
    file = tmp_path / "m.csv"
    with_splits(file, "train", None, "val", "val")
    for evaluate in (mmcontent.evaluate_identity, mmcontent.evaluate_zeroshot):
        found = evaluate(file, tiny)
        assert found["n"] == 12 and found["metrics"] == evaluate(f"{file}@val", tiny)["metrics"]
    assert mmcontent.evaluate_zeroshot(f"{file}@train", tiny)["n"] == 6


def test_held_out_rows_with_no_match_among_them_search_the_training_rows(tmp_path):
    records = with_splits(tmp_path / "m.csv", "train", "train", "val", "test")
    for gallery in (None, tmp_path / "m.csv"):
        task = IdentityTask.read(tmp_path / "m.csv", gallery)
        assert [one.image for one in task.queries] == [one.image for one in records[3::4]]
        assert {one.image for one in task.gallery} == {one.image for one in records[0::4] + records[1::4]}


def copies_of(records, folder):
    """Smaller JPEGs."""
    for one in records:
        load_image(one.image).resize((160, 160), Image.Resampling.LANCZOS).save(folder / f"{one.image.stem}.jpg")
    return [replace(one, image=folder / f"{one.image.stem}.jpg") for one in records]


def test_copies_of_gallery_pictures_are_no_queries(tiny, tmp_path):
    queries, gallery = read_records("world:queries:6"), read_records("world:gallery:6")
    copies = gallery[:3] + copies_of(gallery[3:], tmp_path)
    write_manifest(tmp_path / "mixed.csv", queries + copies)
    found, expected = (
        mmcontent.evaluate_identity(data, tiny, gallery="world:gallery:6")
        for data in (tmp_path / "mixed.csv", "world:queries:6")
    )
    assert found == expected | {"copies": 6}
    write_manifest(tmp_path / "copies.csv", copies)
    with pytest.raises(UserError, match=r"Every query .* is a copy"):
        mmcontent.evaluate_identity(tmp_path / "copies.csv", tiny, gallery="world:gallery:6")


def test_a_query_is_not_matched_with_its_own_copy(tiny, tmp_path):
    queries = read_records("world:queries:6")
    write_manifest(tmp_path / "m.csv", queries + copies_of(queries[::2], tmp_path))
    found, expected = (mmcontent.evaluate_identity(data, tiny) for data in (tmp_path / "m.csv", "world:queries:6"))
    assert found == expected | {"copies": 12}


def test_boxes_score_as_the_same_regions_cropped_by_hand_do(tiny, tmp_path):
    boxed, cropped = [], []
    queries = read_records("world:queries:6")
    for number, pair in enumerate(zip(queries[:12], queries[12:], strict=True)):
        scene = Image.new("RGB", (200, 90))
        for left, one in zip((5, 110), pair, strict=True):
            crop = load_image(one.image).resize((80, 80))
            crop.save(tmp_path / one.image.name)
            scene.paste(crop, (left, 5))
            cropped.append(replace(one, image=tmp_path / one.image.name))
            boxed.append(replace(one, image=tmp_path / f"scene-{number}.png", box=(left, 5, left + 80, 85), mask=None))
        scene.save(tmp_path / f"scene-{number}.png")
    write_manifest(tmp_path / "boxed.csv", boxed)
    write_manifest(tmp_path / "cropped.csv", cropped)
    for evaluate in (partial(mmcontent.evaluate_identity, gallery="world:gallery:6"), mmcontent.evaluate_zeroshot):
        found, expected = (evaluate(tmp_path / name, tiny)["metrics"] for name in ("boxed.csv", "cropped.csv"))
        assert found["n"] == 24 and found == pytest.approx(expected)


def test_photos_marked_unknown_are_unknown_objects_and_unreviewed_guesses_are_no_labels(tmp_path):
    rows = [
        {"image": one.image, "instance": one.instance, "guess": one.instance, "score": 0.9, "reviewed": "yes"}
        for one in read_records("world:queries:6")[:6]
    ]
    rows[0]["instance"] = "unknown"
    rows[1]["reviewed"] = ""
    write_rows(tmp_path / "answers.csv", rows)
    task = IdentityTask.read(tmp_path / "answers.csv", "world:gallery:6")
    assert [one.image for one in task.all_queries] == [row["image"] for row in (*rows[2:], rows[0])]
    assert len(task.unknowns) == 1


@pytest.mark.slow
def test_a_scoring_ranks_as_search_does(tiny):
    queries = read_records("world:queries:12")
    found = mmcontent.evaluate_identity("world:queries:12", tiny, gallery="world:gallery:12", scoring="full")
    gallery = mmcontent.Gallery.of("world:gallery:12", tiny)
    for scoring, key in (("cosine", "cosine/map"), ("full", "map")):
        answers = gallery.search(image=[one.image for one in queries], top=12, scoring=scoring)
        ranks = [
            [hit.instance for hit in hits].index(one.instance) + 1 for one, hits in zip(queries, answers, strict=True)
        ]
        assert found["metrics"][key] == pytest.approx(np.mean(1 / np.array(ranks)))


def test_the_means_of_variants_count_in_a_fused_scoring(planted, tmp_path):
    vectors = {"a": [1, 0, 0], "b": [0, 1, 0], "query": [0.5, 0.6, 1], "variant": [0.6, 0.4, 1]}
    model = planted({tmp_path / name: vector for name, vector in vectors.items()})
    task = IdentityTask.of([Record(tmp_path / "query", "a")], [Record(tmp_path / name, name) for name in "ab"])
    variants = [Record(tmp_path / "variant", "a", source=tmp_path / "a")]
    for scoring, given, recall in (("fused", [], 0), ("fused", variants, 1), ("cosine", variants, 0)):
        assert task.score(model, scoring, brief=True, variants=given).metrics["recall@1"].value == recall
