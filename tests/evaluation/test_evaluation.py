import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import accuracy_score, average_precision_score, balanced_accuracy_score

import mmcontent
from mmcontent import UserError
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.evaluation import ranking as ranking_module
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record


@pytest.mark.parametrize("leave_one_out", [False, True])
@pytest.mark.parametrize("few", [0, 99])
def test_ranking_equals_scikit_learn(leave_one_out, few, monkeypatch):
    monkeypatch.setattr(ranking_module, "SCORES_AT_ONCE", 100)
    monkeypatch.setattr(ranking_module, "FEW_MATCHES", few)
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


def test_constant_embeddings_score_as_chance():
    queries, gallery = ([Record(f"{kind}{index}.png", str(index)) for index in range(10)] for kind in "qg")
    assert (IdentityTask.of(queries, gallery).rank(torch.ones(10, 3), torch.ones(10, 3)).first_match == 0).sum() == 1


def test_queries_without_a_match_are_left_out_aloud(capsys):
    records = [Record("a.png", "a"), Record("b.png", "a"), Record("c.png", "c")]
    assert IdentityTask.of(records, None).queries == records[:2]
    assert "1 of 3 queries" in capsys.readouterr().err
    with pytest.raises(UserError, match="same 'instance' ids"):
        IdentityTask.of(records[:2], records[2:])


def test_identity_on_the_command_line(cli, tmp_path):
    command = ["eval", "identity", "world:queries:12", "--gallery", "world:gallery:12", "--model", "tiny:clip"]
    assert cli(*command, "--template", "{x} {}", "--json", tmp_path / "r.json").code == 0
    result = json.loads((tmp_path / "r.json").read_text())
    model, queries, gallery = mmcontent.load("tiny:clip"), *map(read_records, command[2:5:2])
    asked, truth = model.embed_images([q.image for q in queries]), [q.instance for q in queries]
    for name, known in [
        ("recall@1", model.embed_images([record.image for record in gallery])),
        ("text_acc1", model.embed_texts([f"{{x}} {record.caption}" for record in gallery])),
    ]:
        found = [gallery[index].instance for index in (asked @ known.T).argmax(dim=1)]
        assert result["metrics"][name] == pytest.approx(accuracy_score(truth, found))
    assert result["n"] == 48


def test_zeroshot_equals_the_stock_pipeline(cli, tmp_path):
    records = read_records("world:queries:12")[:-3]
    domains = ["Real World" if record.label == "mug" or index % 3 else "art" for index, record in enumerate(records)]
    for record, domain in zip(records, domains, strict=True):  # one domain lacks a class
        folder = tmp_path / "data" / domain / record.label.replace("-", "_")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(record.image, folder)
    assert cli("eval", "zeroshot", tmp_path / "data", "--model", "tiny:siglip", "--json", tmp_path / "r.json").code == 0
    result = json.loads((tmp_path / "r.json").read_text())

    classify = transformers.pipeline("zero-shot-image-classification", str(tiny_folder("siglip")), device="cpu")
    truth = np.array([record.label.replace("-", " ") for record in records])
    options = {"candidate_labels": sorted(set(truth)), "hypothesis_template": "a photo of a {}."}
    guesses = np.array([classify(load_image(record.image), **options)[0]["label"] for record in records])
    for figures, rows in [(result["metrics"], slice(None)), (result["domains"]["art"], np.array(domains) == "art")]:
        assert figures["n"] == len(truth[rows])
        assert figures["acc1"] == pytest.approx(accuracy_score(truth[rows], guesses[rows]))
    assert result["metrics"]["mean_per_class_recall"] == pytest.approx(balanced_accuracy_score(truth, guesses))


def test_evaluations_say_what_their_data_lacks(cli, catalog):
    assert "has no class" in cli("eval", "zeroshot", catalog.parent / "pictures", "--model", "tiny:clip").err
    assert "give a gallery" in cli("eval", "identity", catalog, "--model", "tiny:clip").err
    assert "Add {}" in cli("eval", "zeroshot", catalog, "--model", "tiny:clip", "--template", "a photo").err
