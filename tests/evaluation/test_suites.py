"""Suites on small folders with the real layouts, and their metrics beside independent ones."""

import importlib.util
import io
import json
from itertools import cycle

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

import mmcontent
from mmcontent import UserError
from mmcontent.config.documents import read_yaml
from mmcontent.evaluation.suites import Suite, load_suite
from mmcontent.evaluation.testsets import TestSet
from mmcontent.evaluation.zeroshot import ZeroShotTask
from mmcontent.records.manifest import write_manifest
from mmcontent.records.reading import read_records
from mmcontent.utils.files import asset
from support.helpers import noise_image, write_tar


def lay_out(root, *folders):
    for index, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        noise_image(index).save(root / folder / f"{index}.JPEG", "JPEG")


def read(suite, root):
    ((name, entry),) = load_suite(suite, root, {})[0].sets.items()
    task = TestSet.read(name, entry).zeroshot
    return task, {(record.domain, task.names[record.label]) for record in task.records}


@pytest.mark.parametrize(
    ("suite", "folder", "classes"),
    [
        ("pacs", "PACS", {"art_painting/dog": "dog", "sketch/house": "house"}),
        ("vlcs", "VLCS", {"Caltech101/bird": "bird", "SUN09/chair": "chair"}),
        (
            "officehome",
            "office_home",
            {"Art/Alarm_Clock": "Alarm Clock", "Real World/alarm clock": "Alarm Clock", "Art/TV": "TV"},
        ),
        ("domainnet", "domain_net", {"clipart/The_Eiffel_Tower": "The Eiffel Tower", "real/t-shirt": "t-shirt"}),
        ("terraincognita", "terra_incognita", {"location_38/bobcat": "bobcat", "location_100/empty": "empty"}),
    ],
)
def test_domainbed_layouts_are_labelled_by_name(tmp_path, suite, folder, classes):
    lay_out(tmp_path / folder, *classes)
    for root in (tmp_path, tmp_path / folder):
        task, found = read(suite, root)
        assert found == {(place.split("/")[0], name) for place, name in classes.items()}
        assert len(task.names) == len(set(classes.values()))


@pytest.mark.parametrize(
    ("folder", "classes", "count"),
    [
        ("imagenet/val", {"n01440764": "tench", "n15075141": "toilet paper"}, 1000),
        ("imagenetv2-matched-frequency-format-val", {"0": "tench", "10": "brambling", "2": "great white shark"}, 1000),
        ("sketch", {"n03773504": "missile", "n04008634": "missile"}, 1000),
        ("imagenet-r", {"n01443537": "goldfish", "n12267677": "acorn"}, 200),
        ("imagenet-a", {"n01498041": "stingray", "n01531178": "goldfinch"}, 200),
        ("imagenet-a", {"0": "stingray", "1": "goldfinch"}, 200),
        ("imagenet/val", {"tench, Tinca tinca": "tench", "crane": "crane bird", "crane2": "construction crane"}, 1000),
    ],
)
def test_imagenet_layouts_are_labelled_by_id(tmp_path, folder, classes, count):
    lay_out(tmp_path / folder, *classes)
    task, _ = read("imagenet", tmp_path)
    assert {record.image.parent.name: task.names[record.label] for record in task.records} == classes
    assert len({record.label for record in task.records}) == len(classes)
    assert (len(task.names), len(task.templates)) == (count, 80)


def test_objectnet_is_scored_on_the_classes_that_imagenet_shares(tmp_path):
    root = tmp_path / "objectnet-1.0"
    lay_out(root / "images", "alarm_clock", "air_freshener", "coffee_french_press")
    with pytest.raises(UserError, match="folder_to_objectnet_label"):
        read("imagenet", tmp_path)
    labels = {
        "alarm_clock": "Alarm clock",
        "air_freshener": "Air freshener",
        "coffee_french_press": "Coffee/French press",
    }
    (root / "mappings").mkdir()
    (root / "mappings/folder_to_objectnet_label.json").write_text(json.dumps(labels))
    shared = {"Alarm clock": "analog clock; digital clock", "Coffee/French press": "coffeepot"}
    (root / "mappings/objectnet_to_imagenet_1k.json").write_text(json.dumps(shared))
    assert read("imagenet", tmp_path)[1] == {(None, "alarm clock"), (None, "coffee or french press")}


def test_clip_benchmark_shards_give_the_split_that_was_asked_for_with_classes_by_index(tmp_path):
    (tmp_path / "classnames.txt").write_text("missile\nmug\nmissile\n")
    (tmp_path / "zeroshot_classification_templates.txt").write_text("art of the {c}")
    for split, count in (("test", 2), ("train", 3)):
        (tmp_path / split).mkdir()
        (tmp_path / split / "nshards.txt").write_text("1")
        members = {}
        for index in range(count):
            noise_image(index).save(file := io.BytesIO(), "PNG")
            members |= {f"{index}.png": file.getvalue(), f"{index}.cls": str(index)}
        write_tar(tmp_path / split / "0.tar", members)
    for data, labels in ((tmp_path, "01"), (f"{tmp_path}@train", "012"), (tmp_path / "train", "012")):
        task = ZeroShotTask.read(data)
        assert [record.label for record in task.records] == list(labels)
        assert task.prompts.texts == ["art of the missile", "art of the mug", "art of the missile"]


def test_a_missing_set_says_where_to_get_it(cli, tmp_path):
    result = cli("eval", "suite", "imagenet", "--data", tmp_path, "--model", "tiny:clip", "--out", tmp_path / "out")
    assert result.code == 2 and "ImageNetV2" in result.err and "objectnet.dev" in result.err
    assert "pacs, terraincognita" in cli("eval", "suite", "pax", "--model", "tiny:clip", "--out", tmp_path).err
    lay_out(tmp_path / "imagenet-r", "n01440764")
    with pytest.raises(UserError, match="'n01440764' is no class of imagenet-r"):
        read("imagenet", tmp_path)


def test_a_users_suite_reports_missing_sets_and_published_scores(tmp_path):
    lay_out(tmp_path / "pets", "cat", "dog")
    (tmp_path / "mine.yaml").write_text(
        "title: Mine\nsets:\n  pets: {data: pets, tasks: zeroshot, images: 9, published: {'tiny:clip': 40}}\n"
        "  farm: {data: farm, source: the farm}\n"
    )
    report = mmcontent.evaluate_suite(tmp_path / "mine.yaml", "tiny:clip", tmp_path / "out")
    pets = report["sets"]["pets"]
    assert pets["published"][0]["deviation"] == pytest.approx(
        pets["figures"]["zeroshot/acc1"]["values"][0]["value"] - 0.4
    )
    assert "the farm" in report["notes"][0] and "cannot be compared" in pets["notes"][0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["general", "general-val"])
def test_the_general_suite_prints_one_table_with_the_zero_shot_mean(cli, tmp_path, name):
    suite = Suite(**read_yaml(asset(f"evaluation/suites/{name}.yaml")))
    for count, entry in zip(cycle((3, 4)), suite.sets.values()):
        place = tmp_path / entry.data[0]
        records = read_records(f"world:queries:{count}")
        if entry.tasks == ["zeroshot"]:
            lay_out(place, *(one.label for one in records))
            continue
        place.parent.mkdir()
        write_manifest(place, records)
        if entry.gallery:
            write_manifest(tmp_path / entry.gallery, read_records(f"world:gallery:{count}"))
    models = ["--model", "tiny:clip", "--model", "tiny:siglip"]
    printed = cli("eval", "suite", name, "--data", tmp_path, *models, "--out", tmp_path / "out").out
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert list(report["headline"]) == list(suite.headline) and printed.count("95% interval") == 1
    parts = [figure for label, figure in report["headline"].items() if ", zero-shot" in label]
    mean = report["headline"]["zero-shot mean"]
    for side, place in (("values", 0), ("values", 1), ("changes", 0)):
        assert mean[side][place]["value"] == pytest.approx(np.mean([one[side][place]["value"] for one in parts]))
    widths = [one["values"][0]["high"] - one["values"][0]["low"] for one in (mean, *parts)]
    assert widths[0] == pytest.approx(np.linalg.norm(widths[1:]) / len(parts), rel=0.25)  # as for independent sets
    alone = mmcontent.evaluate_identity("world:queries:3", "tiny:siglip", gallery="world:gallery:3")["metrics"]
    assert report["headline"]["signs, top-1"]["values"][1]["value"] == alone["recall@1"]


@pytest.mark.skipif(not importlib.util.find_spec("clip_benchmark"), reason="`make setup` installs clip_benchmark")
@pytest.mark.slow
def test_metrics_equal_clip_benchmarks_on_its_own_shards(models, tmp_path):
    from clip_benchmark.metrics import zeroshot_classification, zeroshot_retrieval

    name, records = models("vit").removeprefix("open_clip:"), read_records("world:train:40")
    classes = sorted({record.label for record in records})
    templates = ["a photo of a {c}.", "art of the {c}"]
    captions = [[f"{at} {one.caption}", f"thing {at}"] for at, one in enumerate(records)]  # it allows no repeats
    pictures = [Image.open(record.image).convert("RGB") for record in records]
    for kind in ("cls", "txt"):
        (tmp_path / kind / "test").mkdir(parents=True)
        (tmp_path / kind / "test/nshards.txt").write_text("2\n")
        for shard in (0, 1):
            members = {}
            for index in range(shard, 40, 2):
                pictures[index].save(file := io.BytesIO(), "PNG")
                label = str(classes.index(records[index].label)) if kind == "cls" else "\n".join(captions[index])
                members |= {f"s{index}.png": file.getvalue(), f"s{index}.{kind}": label}
            write_tar(tmp_path / kind / f"test/{shard}.tar", members)
    (tmp_path / "cls/classnames.txt").write_text("\n".join(classes))
    (tmp_path / "cls/zeroshot_classification_templates.txt").write_text("\n".join(templates))

    library_model, _, transform = open_clip.create_model_and_transforms(name)
    tokenizer, pixels = open_clip.get_tokenizer(name), torch.stack([transform(one) for one in pictures])
    dataset = torch.utils.data.TensorDataset(pixels, torch.tensor([classes.index(one.label) for one in records]))
    dataset.classes = classes
    loader = torch.utils.data.DataLoader(dataset, 40)
    with pytest.MonkeyPatch.context() as patch:  # its float() of a one-element array is an error in today's NumPy
        patch.setattr(zeroshot_classification, "float", lambda values: np.asarray(values).item(), raising=False)
        theirs = zeroshot_classification.evaluate(
            library_model.eval(), loader, tokenizer, classes, templates, "cpu", amp=False
        )
    theirs |= zeroshot_retrieval.evaluate(library_model, [(pixels, captions)], tokenizer, "cpu", False, [1, 5, 10])
    sets = {"cls": {"data": "cls", "tasks": "zeroshot"}, "txt": {"data": "txt", "tasks": "retrieval"}}
    (tmp_path / "suite.yaml").write_text(json.dumps({"title": "T", "sets": sets}))
    report = mmcontent.evaluate_suite(tmp_path / "suite.yaml", models("vit"), tmp_path / "out")
    ours = {
        key.partition("/")[2]: metric["values"][0]["value"]
        for test in report["sets"].values()
        for key, metric in test["figures"].items()
    }
    assert len(theirs) == 9 and {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-6)
