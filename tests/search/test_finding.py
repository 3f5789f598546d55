"""The finder's parts: tiles, proposals, the layout term, and the scores that they add up to."""

from itertools import pairwise

import pandas as pd
import pytest
import torch
import transformers
from PIL import Image, ImageEnhance, ImageOps

import mmcontent
from mmcontent import Gallery
from mmcontent.encoders.owl import Detections, Detector
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.search import finding
from mmcontent.search.finding import Finder, Found, layout_similarity, layout_template, without_nested
from mmcontent.search.matches import Match
from mmcontent.search.proposals import MAX_TILES, Proposal, Proposer, tiles
from mmcontent.utils.errors import UserError
from support.helpers import noise_image
from support.tiny_detector import SIDE, make_detector


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return make_detector(tmp_path_factory.mktemp("owl"))


@pytest.fixture(scope="module")
def objects():
    """A mug, a bottle, a shirt and a fish, each cut to its bounds."""
    pictures = (Image.open(record.image) for record in read_records("world:gallery:4"))
    return [load_image(picture.crop(picture.getchannel("A").getbbox())) for picture in pictures]


class RedDetector:
    """Boxes each shade of pure red in a picture, among 50 boxes that score 0."""

    side = 150

    def embed_texts(self, names):
        return torch.tensor([[1.0, 0]])

    def predict(self, image):
        red = image.getchannel("R")
        shades = sorted(set(red.tobytes()) - {0})
        boxes = [red.point(lambda value, shade=shade: 255 * (value == shade)).getbbox() for shade in shades]
        boxes += [(10 + index, 10, 14 + index, 14) for index in range(50)]
        embeddings = torch.tensor([[1.0, 0]] * len(shades) + [[0, 1.0]] * 50)
        zeros = torch.zeros(len(boxes), 1)
        return Detections(torch.tensor(boxes) / torch.tensor(image.size * 2), embeddings, zeros, zeros)


@pytest.mark.parametrize("size", [(1360, 800), (4032, 3024), (800, 3000), (961, 961), (20000, 30)])
def test_tiles_cover_the_photo_and_overlap(size):
    windows = tiles(*size, 768)
    assert 2 <= len(windows) <= MAX_TILES
    for axis in (0, 1):
        spans = sorted({(window[axis], window[axis + 2]) for window in windows})
        assert (spans[0][0], spans[-1][1]) == (0, size[axis])
        assert all(one[1] - after[0] >= 0.19 * (one[1] - one[0]) for one, after in pairwise(spans))
    assert tiles(640, 480, 768) == []


def test_each_object_is_proposed_once_in_the_photos_pixels_though_tiles_cut_it():
    photo = Image.new("RGB", (170, 100))
    boxes = [(150, 20, 158, 28), (95, 30, 104, 38), (75, 40, 83, 48), (20, 60, 160, 95)]
    for shade, box in enumerate(boxes, start=100):
        photo.paste((shade, 0, 0), box)
    proposals = Proposer(RedDetector(), [photo], []).propose(photo)
    assert sorted(proposals[:4]) == [(box, 1) for box in sorted(boxes)] and proposals[4].score == 0


def test_the_detectors_boxes_and_logits_are_the_librarys(detector):
    image = noise_image(0, (SIDE, SIDE))
    processor = transformers.AutoProcessor.from_pretrained(detector)
    ours = Detector(detector, "fp32")
    library_model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(detector)
    texts = ["a photo of a mug", "a photo of a car"]
    with torch.no_grad():
        theirs = library_model(**processor(text=texts, images=image, max_length=16, return_tensors="pt"))
    logits = ours.predict(image).logits(ours.embed_texts(["a mug", "a car"]))
    assert torch.allclose(logits, theirs.logits[0], atol=1e-4)
    boxes, scores = ours.detect(image, ["a mug", "a car"])
    assert torch.allclose(scores, theirs.logits[0].sigmoid(), atol=1e-4)
    centres = SIDE * (boxes[:, :2] + boxes[:, 2:]) / 2
    is_inside = ((boxes > 0) & (boxes < 1)).all(dim=1)
    assert is_inside.any() and torch.allclose(centres[is_inside], SIDE * theirs.pred_boxes[0, is_inside, :2], atol=1e-3)


def test_layout_tells_a_tiny_dark_object_from_its_mirror_image(objects):
    pictures = [objects[0], ImageOps.mirror(objects[0]), objects[3], ImageOps.mirror(objects[3])]
    templates = torch.stack([layout_template(picture) for picture in pictures])
    for index, picture in enumerate(pictures):
        crop = ImageOps.expand(picture.resize((24, 22)), (1, 3, 4, 2), "white")
        similarities = layout_similarity(ImageEnhance.Brightness(crop).enhance(0.15), templates)
        assert similarities.argmax() == index and 0.7 < similarities[index] <= 1
    assert layout_similarity(Image.new("RGB", (9, 9)), templates).tolist() == [0] * 4


def test_a_part_gives_way_to_its_object_but_another_object_in_front_stays():
    boxes = [("a", 0.6, (0, 0, 20, 20)), ("a", 0.9, (0, 0, 90, 90)), ("b", 0.7, (50, 50, 70, 70))]
    boxes += [("a", 0.8, (80, 0, 170, 90)), ("b", 0.6, (0, 0, 200, 200)), ("c", 0.4, (9, 9, 30, 30))]
    found = [Found(box, [Match(name, score, "", None)]) for name, score, box in boxes]
    assert [one.matches[0].score for one in without_nested(found)] == [0.9, 0.8, 0.7]


def test_objects_are_accepted_and_background_is_not(detector, objects, tmp_path, monkeypatch):
    for index, picture in enumerate(objects):
        ImageOps.expand(picture, 25, "white").save(tmp_path / f"{index}.png")
    pd.DataFrame({"image": [f"{i}.png" for i in range(4)], "instance": [*"abcd"]}).to_csv(tmp_path / "catalog.csv")
    gallery = Gallery.of(tmp_path / "catalog.csv", mmcontent.load("tiny:clip"))
    photo = Image.new("RGB", (600, 300), "white")
    photo.paste(objects[3].resize((150, 105)), (30, 40))
    photo.paste(objects[0].resize((120, 110)), (250, 100))
    photo.paste(noise_image(0).resize((200, 300)), (400, 0))
    photo.save(tmp_path / "photo.png")
    boxes = [(450, 50, 550, 150), (30, 40, 180, 145), (250, 100, 370, 210)]
    monkeypatch.setattr(Proposer, "propose", lambda self, image: [Proposal(box, 0.2) for box in boxes])
    rows = mmcontent.identify([tmp_path / "photo.png"], gallery, find=True, detector=detector)
    assert {(row["xmin"], row["instance"]) for row in rows if row["instance"]} == {(30, "d"), (250, "a")}

    def places_found(*ranks):
        """With the fish and the mug at these ranks among proposals of background."""
        proposals = [Proposal((400 + rank, 0, 440 + rank, 40), -1) for rank in range(60)]
        for rank, box in zip(ranks, boxes[1:], strict=True):
            proposals[rank] = Proposal(box, 0.2)
        monkeypatch.setattr(Proposer, "propose", lambda self, image: proposals)
        return {box[0] for box, matches in finder.find(tmp_path / "photo.png") if matches[0].score > 0.5}

    finder = Finder(gallery, detector=detector)
    assert places_found(15, 23) == {30, 250} and places_found(0, 16) == {30}

    (tmp_path / "2.png").unlink()
    with pytest.raises(UserError, match=r"needs the gallery's pictures.*2\.png"):
        Finder(gallery, detector=detector)


def test_the_detector_is_shown_every_instance_of_a_large_gallery():
    rows = [{"instance": "many"}] * 500 + [{"instance": str(number)} for number in range(9)]
    chosen = finding._sample(rows, 12)
    assert len(chosen) == 12 and len({row["instance"] for row in chosen}) == 10
