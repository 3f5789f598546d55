"""Automatic masks. Most tests put a detector and a segmenter that go by colour in place of the real ones."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageColor, ImageDraw

from mmcontent import UserError
from mmcontent.encoders.owl import Detector
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.variants.masks.segmenter import SIDE, Segmenter
from mmcontent.variants.masks.selection import CandidateBoxes, choose_box
from mmcontent.variants.sources import Sources
from mmcontent.variants.wording import word_records
from support.drawings import draw, scene
from support.helpers import noise_image
from support.tiny_generators import owlvit, sam2
from support.variants import settings, vary

LEFT = (20, 50, 100, 130)
RIGHT = (130, 40, 225, 135)
COLOURS = ("red", "blue", "lime")


def where(image, colour):
    return (np.asarray(image.convert("RGB")) == ImageColor.getrgb(colour)).all(axis=2)


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """The detector knows a thing by its colour's name, and takes any other name for a weak hint at anything."""
    made = []

    def detect(_, image, names):
        made.append("detect")
        boxes = [[0, 0, 1, 1]]
        scores = [[1e-4] * len(names)]
        for colour in COLOURS:
            left, top, width, height = cv2.boundingRect(where(image, colour).astype(np.uint8))
            if width:
                boxes.append((np.array([left, top, left + width, top + height]) / np.tile(image.size, 2)).tolist())
                scores.append([0.6 if colour in name else 0.03 for name in names])
        return torch.tensor(boxes, dtype=torch.float32), torch.tensor(scores)

    def outline(_, image, boxes):
        made.append("outline")
        mask = np.zeros(image.size[::-1], bool)
        for left, top, right, bottom in (boxes.numpy() * np.tile(image.size, 2)).round().astype(int):
            mask[top:bottom, left:right] = True
        return mask & np.any([where(image, colour) for colour in COLOURS], axis=0), 0.95

    monkeypatch.setattr(Detector, "detect", detect)
    monkeypatch.setattr(Segmenter, "outline", outline)
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    return made


@pytest.fixture
def cut_out(models):
    """For each record, the colours that its mask holds, or None if it has none."""

    def run(records, named=None):
        chosen = settings({"masks.auto": True, "gate.model": models("dino")} | (named or {}))
        run.sources = sources = Sources(DatasetScan.of(word_records(records, chosen)), chosen, range(len(records)))
        found = []
        for index in range(len(records)):
            source = sources.load(index, 512)
            held = [] if source.mask is None else [(one, source.mask[where(source.image, one)]) for one in COLOURS]
            found.append({colour for colour, values in held if values.size and values.mean() > 0.8} or None)
        return found

    return run


def test_the_instance_is_cut_out_alone_unless_it_is_several_things(calls, cut_out, tmp_path):
    image = scene(tmp_path / "a.png", {"red": LEFT, "blue": RIGHT})
    captions = {"x": "a red ball next to a blue ball", "blue ball": "a red ball next to the blue ball"}
    captions |= {"pair": "a red ball and a blue ball near a door", "absent": "a lime ball near a door"}
    records = [Record(image, name, caption) for name, caption in captions.items()]
    assert cut_out(records) == [{"red"}, {"blue"}, {"red", "blue"}, None]
    calls.clear()
    assert cut_out(records) == [{"red"}, {"blue"}, {"red", "blue"}, None] and not calls


def test_other_photos_pick_an_object_whose_name_the_detector_does_not_know(calls, cut_out, tmp_path):
    scenes = [{"red": LEFT, "blue": RIGHT}, {"red": LEFT, "lime": RIGHT}, {"red": RIGHT}]
    records = [
        Record(scene(tmp_path / f"{seed}.png", things, seed), "zork", f"zork near a thing of kind {seed}")
        for seed, things in enumerate(scenes)
    ]
    assert cut_out(records) == [{"red"}] * 3
    assert cut_out(records[:1]) == [None]
    assert cut_out(records[:1], {"masks.confidence": 0.1}) == [{"blue"}]  # the most prominent
    catalogue = Record(draw(tmp_path / "plain.png", "red"), "zork", "zork")
    assert cut_out([records[0], catalogue])[0] == {"red"}
    with pytest.raises(UserError, match=r"gate\.model.*masks\.auto=false"):
        cut_out(records, {"gate.model": tmp_path})


def test_a_prop_that_recurs_does_not_displace_the_named_object():
    boxes = np.array([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    own = CandidateBoxes(boxes, np.array([1, 0.1]), np.array([0.2, 0]), np.array([[1.0, 0, 0], [0, 0, 1]]))
    other = own._replace(descriptors=np.array([[0.7, 0.714, 0], [0, 0, 1]]))
    box, certainty = choose_box(own, [other])
    assert box.tolist() == boxes[0].tolist() and certainty == 1
    assert choose_box(own, [])[1] == 0.2


def test_a_box_gives_the_object_with_no_detector(calls, cut_out, tmp_path):
    image = scene(tmp_path / "a.png", {"red": LEFT, "blue": RIGHT})
    records = [Record(image, "a", "a blue ball", box=LEFT), Record(image, "b", box=RIGHT)]
    assert cut_out(records) == [{"red"}, {"blue"}] and calls == ["outline"] * 2
    assert cut_out.sources.load(0, 512).mask[15, 15] < 0.1  # a corner of the box
    assert cut_out(records, {"masks.auto": False}) == [{"red"}, {"blue"}] and len(calls) == 2
    assert cut_out.sources.load(0, 512).bounds() == pytest.approx((12, 12, 80, 80), abs=2)


def test_two_things_on_a_plain_backdrop_are_parted_by_a_box_or_a_sentence(calls, cut_out, tmp_path):
    image = Image.new("RGB", (240, 180), "white")
    ImageDraw.Draw(image).ellipse(LEFT, "red")
    ImageDraw.Draw(image).ellipse(RIGHT, "blue")
    image.save(tmp_path / "a.png")
    whole = Record(tmp_path / "a.png", "set", "a set of balls on a white background")
    assert cut_out([whole]) == [{"red", "blue"}] and cut_out([replace(whole, box=RIGHT)]) == [{"blue"}] and not calls
    assert cut_out([replace(whole, caption="a red ball next to a blue ball")]) == [{"red"}]


@pytest.mark.slow
def test_tight_crops_cost_no_masks(calls, cut_out, tmp_path, capsys):
    def photos(name, box, size):
        paths = [scene(tmp_path / f"{name}{seed}.png", {"red": box}, seed, size) for seed in range(26)]
        return [Record(path, path.stem) for path in paths]

    assert cut_out(photos("small", LEFT, (150, 132))) == [None] * 26 and not calls
    assert cut_out(photos("tight", (8, 8, 160, 160), (168, 168))) == [None] * 26 and calls == ["detect"] * 12
    assert "add captions, classes or boxes" in capsys.readouterr().err
    assert cut_out(photos("scene", LEFT, (168, 168))) == [{"red"}] * 26


@pytest.mark.parametrize(
    ("has_bf16", "asked", "dtype"),
    [(True, "auto", torch.bfloat16), (True, "fp32", torch.float32), (False, "auto", torch.float32)],
)
def test_masks_and_the_gate_run_in_the_hardwares_precision(tmp_path, models, monkeypatch, has_bf16, asked, dtype):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    monkeypatch.setenv("MMCONTENT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_bf16})
    monkeypatch.setattr("mmcontent.variants.gate.TRIALS", 2)
    monkeypatch.setattr(Detector, "_loaded", owlvit())
    monkeypatch.setattr(Segmenter, "_loaded", sam2(SIDE))
    seen = set()

    def note(module, _, output):
        if (name := type(module).__name__) in ("OwlViTMLP", "Sam2FeedForward", "Dinov2MLP"):
            seen.add((name, output.dtype))

    named = {"masks.auto": True, "masks.confidence": 0, "gate.enabled": True, "gate.model": models("dino")}
    record = Record(scene(tmp_path / "a.png", {"red": LEFT}), "a", "a red ball")
    with torch.nn.modules.module.register_module_forward_hook(note):
        vary([record], tmp_path / "out", named | {"train.precision": asked}, per_image=2, vocabulary="store")
    assert len(seen) == 3 and {one for _, one in seen} == {dtype}


@pytest.mark.real_model
def test_the_real_models_cut_out_the_subject_of_a_turned_photo(cut_out, tmp_path):
    things = {record.label: Image.open(record.image) for record in read_records("world:train:6")}
    photo = noise_image(0, (5, 8)).resize((500, 300), Image.Resampling.BICUBIC).point(lambda value: 110 + value // 3)
    photo.paste(things["umbrella"], (15, 40), things["umbrella"])
    photo.paste(things["car"], (260, 50), things["car"])
    car = Image.new("L", photo.size)
    car.paste(things["car"].getchannel("A"), (260, 50))
    exif = Image.Exif()
    exif[0x0112] = 3
    photo.rotate(180).save(tmp_path / "a.png", exif=exif)
    cut_out([Record(tmp_path / "a.png", "a", "a car beside an umbrella")])
    found = cut_out.sources.load(0, 500).mask > 0.5
    truth = np.asarray(car) > 127
    assert (found & truth).sum() / (found | truth).sum() > 0.8
