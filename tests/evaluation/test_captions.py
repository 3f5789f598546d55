from dataclasses import replace

import numpy as np
import pytest

from mmcontent.evaluation.captions import SentenceTask, without_name
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.records.record import Record
from mmcontent.search.scoring import compose_query

NAMES = ["red_hen", "toy robot", "blue mug"]
PLACES = ["on a shelf", "in a box", "under a bed", "by a lamp"]


class BagOfWords(dict):
    """Texts embed as the sum of the names and places that they hold."""

    def __missing__(self, text):
        return np.array([words.replace("_", " ") in text for words in NAMES + PLACES] + [0.01])


@pytest.fixture
def scene(planted):
    """Each object in each place, and two gallery photos of each elsewhere. Images embed as their sentences do."""
    photos = [
        Record(f"{name} {place}", name, f"{name.replace('_', ' ')} {place}") for name in NAMES for place in PLACES
    ]
    gallery = [Record(f"{name} {number}", name, f"{name} on white") for name in NAMES for number in (1, 2)]
    texts = BagOfWords()
    return photos, gallery, planted({one.image: texts[one.image.replace("_", " ")] for one in photos + gallery}, texts)


def test_a_picture_says_who_and_words_say_where(scene):
    photos, gallery, model = scene
    found = IdentityTask.of(photos, gallery).evaluate(model)["metrics"]
    assert [found[key] for key in ("sentence_acc1", "name_acc1", "composed/acc1")] == [1, 1, 1]
    assert found["composed/picture_acc1"] == pytest.approx(1 / len(PLACES))
    assert found["composed/words_acc1"] == pytest.approx(1 / len(NAMES))


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_noisy_embeddings_score_as_a_naive_loop_does(scene, leave_one_out):
    photos, gallery, model = scene
    rng = np.random.default_rng(0)
    model.images = {image: vector + rng.normal(scale=0.6, size=8) for image, vector in model.images.items()}

    def nearest(query, candidates):
        return candidates[(model.embed_images([one.image for one in candidates]) @ query[0]).argmax()]

    by_sentence, composed = [], []
    for photo in photos:
        by_sentence.append(nearest(model.embed_texts([photo.caption]), photos) is photo)
        words = photo.caption.replace(photo.instance.replace("_", " "), "it")
        for reference in photos if leave_one_out else gallery:
            if reference.instance == photo.instance and reference is not photo:
                searched = model.embed_images([one.image for one in photos])
                query = compose_query(model, model.embed_images([reference.image]), [words], searched)
                composed.append(nearest(query, [one for one in photos if one is not reference]) is photo)
    found = IdentityTask.of(photos, None if leave_one_out else gallery).evaluate(model)["metrics"]
    assert 0 < found["sentence_acc1"] == pytest.approx(np.mean(by_sentence)) != 1
    assert 0 < found["composed/acc1"] == pytest.approx(np.mean(composed)) != 1


def test_a_template_may_wrap_the_ids_in_place_of_the_captions(scene):
    photos, gallery, model = scene
    gallery = [replace(one, caption="a thing") for one in gallery[:2]] + [
        replace(one, caption="stuff") for one in gallery[2:]
    ]
    assert IdentityTask.of(photos, gallery).evaluate(model)["metrics"]["text_acc1"] == pytest.approx(1 / 3)
    assert IdentityTask.of(photos, gallery, "a photo of {instance}.").evaluate(model)["metrics"]["text_acc1"] == 1


def test_captions_that_only_name_an_instance_are_no_sentences(scene):
    photos, gallery, _ = scene
    assert SentenceTask.of([replace(one, caption=one.instance) for one in photos], gallery) is None


@pytest.mark.parametrize(
    ("instance", "caption", "expected"),
    [
        ("asian doll", "asian doll next to a doll", "it next to a doll"),
        ("ceramic_head", "a shelf with a Ceramic head, and books", "a shelf with it, and books"),
        ("cat", "a caterpillar", None),
        ("sku-17", "a red mug is standing on a desk", "it is standing on a desk"),
        ("c++ book", "the c++ book", None),
    ],
)
def test_the_name_becomes_it(instance, caption, expected):
    assert without_name([caption], instance) == [expected]
