"""Suites on small folders with the real layouts, and their figures beside independent ones."""

import csv
import importlib.util
import io
import json
from dataclasses import replace

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.metrics import average_precision_score

import mmcontent
from mmcontent import UserError
from mmcontent.evaluation.bootstrap import Resampler, summary
from mmcontent.evaluation.geometry import effective_rank, geometry_figures
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.probes import few_shot_figures, separate_units, split
from mmcontent.evaluation.suites import load_suite
from mmcontent.evaluation.testsets import TestSet
from mmcontent.records.reading import read_records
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


def test_a_missing_set_says_where_to_get_it(cli, tmp_path):
    result = cli("eval", "suite", "imagenet", "--data", tmp_path, "--model", "tiny:clip", "--out", tmp_path / "out")
    assert result.code == 2 and "ImageNetV2" in result.err and "objectnet.dev" in result.err
    assert "pacs, terraincognita" in cli("eval", "suite", "pax", "--model", "tiny:clip", "--out", tmp_path).err
    lay_out(tmp_path / "imagenet-r", "n01440764")
    with pytest.raises(UserError, match="'n01440764' is no class of imagenet-r"):
        read("imagenet", tmp_path)


def test_a_users_suite_reports_missing_sets_and_published_figures(tmp_path):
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


@pytest.mark.skipif(not importlib.util.find_spec("clip_benchmark"), reason="`make setup` installs clip_benchmark")
def test_figures_equal_clip_benchmarks_on_its_own_shards(models, quick, tmp_path):
    from clip_benchmark.metrics import zeroshot_classification, zeroshot_retrieval

    mmcontent.train(quick | {"train.steps": 30, "train.lr": 3e-3}, model=models("vit"), tune="full", export=True)
    name, records = f"local-dir:{tmp_path}/run/export", read_records("world:train:40")
    classes = sorted({record.label for record in records})
    templates, captions = ["a photo of a {c}.", "art of the {c}"], [[r.caption, f"{r.instance} thing"] for r in records]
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
    ours = {
        key.partition("/")[2]: figure["values"][0]["value"]
        for kind in ("cls", "txt")
        for test in mmcontent.evaluate_suite(tmp_path / kind, tmp_path / "run/export", tmp_path / "out")[
            "sets"
        ].values()
        for key, figure in test["figures"].items()
    }
    assert len(theirs) == 9 and {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-6)


def test_intervals_equal_scipys_and_pairing_narrows_them():
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.7
    second, resampler = first | (rng.random(400) < 0.1), Resampler(range(400))
    for ours, values in [
        (resampler.mean(first), first),
        (resampler.mean(second) - resampler.mean(first), second ^ first),
    ]:
        theirs = stats.bootstrap([values * 1.0], np.mean, method="percentile", random_state=0).confidence_interval
        assert list(summary(ours).values()) == pytest.approx([values.mean(), *theirs], abs=0.006)
    copies = Resampler(np.repeat(range(400), 5).tolist()).mean(np.repeat(first, 5))
    assert summary(copies) == pytest.approx(summary(resampler.mean(first)))  # more photos of one object add nothing


def test_domains_prompts_and_predictions_agree(tmp_path):
    for index, record in enumerate(read_records("world:queries:12")):
        folder = tmp_path / "data" / ("many" if index % 3 else "few") / record.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / record.image.name).write_bytes(record.image.read_bytes())
    report = mmcontent.evaluate_suite(tmp_path / "data", ["tiny:clip", "tiny:siglip"], tmp_path / "out")["sets"]["data"]
    value = {key: figure["values"][1]["value"] for key, figure in report["figures"].items()}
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


def test_retrieval_within_a_class_and_across_domains():
    records = [replace(one, domain=str(index % 2)) for index, one in enumerate(read_records("world:queries:12"))]
    model = mmcontent.load("tiny:clip")
    figures, points = IdentityTask.of(records, None).figures(model), model.embed_images([one.image for one in records])
    for key, shown in [
        ("within_class", lambda a, b: a.label == b.label),
        ("across_domains", lambda a, b: a.domain != b.domain),
    ]:
        precisions = []
        for query, point in zip(records, points, strict=True):
            rows = [row for row, one in enumerate(records) if shown(query, one) and one is not query]
            truth = [records[row].instance == query.instance for row in rows]
            precisions.append(average_precision_score(truth, points[rows] @ point))
        assert figures[f"{key}/map"].estimate[0] == pytest.approx(np.mean(precisions))


class Planted:
    """A model whose embeddings show a record's instance, and its class only if told to."""

    def __init__(self, records, shows_class):
        def vector(name):
            return np.random.default_rng(list(name.encode())).normal(size=64)

        self.points = {one.image: vector(one.instance) + 2 * shows_class * vector(one.label) for one in records}

    def embed_images(self, images):
        return torch.nn.functional.normalize(torch.tensor(np.array([self.points[image] for image in images])))


def test_a_probe_cannot_win_by_remembering_instances_or_copies():
    records = read_records("world:queries:36")
    assert few_shot_figures(records, Planted(records, True))["probe/4-shot"].estimate[0] > 0.95
    assert few_shot_figures(records, Planted(records, False))["probe/4-shot"].estimate[0] < 0.4
    copies = [replace(one, instance=f"{one.image.name} {copy}") for one in records for copy in (0, 1)]
    train, test = split([one.label for one in copies], separate_units(copies))
    assert len(test) > 100 and not {copies[row].image for row in train} & {copies[row].image for row in test}


def test_geometry_equals_the_naive_formulas():
    records = [
        replace(one, style={"side": str(index % 2)}) for index, one in enumerate(read_records("world:queries:12"))
    ]
    model = mmcontent.load("tiny:clip")
    found = {key: figure.estimate[0] for key, figure in geometry_figures(records, model).items()}
    images = model.embed_images([one.image for one in records]).numpy()
    texts = model.embed_texts([f"a photo of {one.caption}." for one in records]).numpy()
    distances, same = pdist(images, "sqeuclidean"), pdist(np.arange(48)[:, None] // 4) == 0
    assert found["alignment"] == pytest.approx(distances[same].mean(), rel=1e-3)
    assert found["uniformity"] == pytest.approx(np.log(np.exp(-2 * distances[~same]).mean()), rel=1e-3)
    assert found["modality_gap"] == pytest.approx(np.linalg.norm(images.mean(0) - texts.mean(0)), rel=1e-3)
    assert {"reads/instance", "reads/class", "reads/style.side"} < set(found)
    assert effective_rank(np.vstack([np.eye(5, 9), -np.eye(5, 9)])) == pytest.approx(5)
