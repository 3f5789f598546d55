import csv
import json
import shutil

import numpy as np
import pytest
import transformers
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import mmcontent
from mmcontent.encoders.tiny import tiny_folder
from mmcontent.records.folders import plain_names
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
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
    for metrics, rows in [(result["metrics"], slice(None)), (result["domains"]["art"], np.array(domains) == "art")]:
        assert metrics["n"] == len(truth[rows])
        assert metrics["acc1"] == pytest.approx(accuracy_score(truth[rows], guesses[rows]))
        assert metrics["mean_per_class_recall"] == pytest.approx(balanced_accuracy_score(truth[rows], guesses[rows]))


@pytest.mark.slow
def test_domains_prompts_and_predictions_agree(tmp_path):
    for index, record in enumerate(read_records("world:queries:12")):
        folder = tmp_path / "data" / ("many" if index % 3 else "few") / record.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / record.image.name).write_bytes(record.image.read_bytes())
    report = mmcontent.evaluate_suite(tmp_path / "data", ["tiny:clip", "tiny:siglip"], tmp_path / "out")["sets"]["data"]
    value = {key: metric["values"][1]["value"] for key, metric in report["figures"].items()}
    rows = [row for row in csv.DictReader((tmp_path / "out/predictions.csv").open()) if row["model"] == "tiny:siglip"]
    domains = [
        np.mean([r["class"] == r["guess"] for r in rows if f"/{name}/" in r["image"]]) for name in ("many", "few")
    ]
    assert (value["zeroshot/mean_domain"], value["zeroshot/worst_domain"]) == pytest.approx(
        (np.mean(domains), min(domains))
    )
    worst = report["confusions"][0]
    assert worst["counts"][1] == sum((r["class"], r["guess"]) == (worst["class"], worst["taken_for"]) for r in rows)
    prompts = [
        np.mean(
            [
                one["acc1"]
                for one in mmcontent.evaluate_zeroshot(tmp_path / "data", "tiny:siglip", template=template)[
                    "domains"
                ].values()
            ]
        )
        for template in ("{}", "a {} in a photo", "a photo of a {}")
    ]
    assert value["prompts/prompt_deviation"] == pytest.approx(100 * np.std(prompts))
    assert value["prompts/prompt_range"] == pytest.approx(100 * np.ptp(prompts))


@pytest.mark.parametrize(
    "names",
    [
        {"n02085620-Chihuahua": "Chihuahua", "n02099601-golden_retriever": "golden retriever"},
        {"001.Black_footed_Albatross": "Black footed Albatross", "117.Clay_colored": "Clay colored"},
        {"0_cat": "cat", "1_dog": "dog"},
        {"7_up": "7 up", "3_musketeers": "3 musketeers"},
        {"007_poster": "007 poster", "mug": "mug"},
        {"Alarm_Clock": "Alarm Clock", "alarm clock": "Alarm Clock"},
    ],
)
def test_folder_names_give_plain_names(names):
    assert plain_names(names) == names


def test_class_indices_are_not_taken_for_names(cli, tmp_path):
    for name, record in zip(("0", "10"), read_records("world:train:2"), strict=True):
        (tmp_path / name).mkdir()
        shutil.copy(record.image, tmp_path / name)
    command = ["eval", "zeroshot", tmp_path, "--model", "tiny:clip"]
    assert "are numbers" in cli(*command).err
    assert "the number 10" in cli(*command, "--template", "the number {}").out


def test_the_prompts_are_printed_and_stored(cli, tmp_path):
    for name, record in zip(("n03063599-coffee_mug", "n03124043-boot"), read_records("world:train:2"), strict=True):
        (tmp_path / "set" / name).mkdir(parents=True)
        shutil.copy(record.image, tmp_path / "set" / name)
    printed = cli("eval", "zeroshot", tmp_path / "set", "--model", "tiny:clip", "--json", tmp_path / "r.json").out
    prompts = json.loads((tmp_path / "r.json").read_text())["prompts"]
    assert prompts == ["a photo of a boot.", "a photo of a coffee mug."] and all(one in printed for one in prompts)
