import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

import mmcontent
from mmcontent import UserError
from mmcontent.records.reading import read_records
from mmcontent.search import scoring as scorer
from mmcontent.search.descriptors import patch_codes, patch_similarity
from mmcontent.search.scoring import Descriptors, Scorer, compose_query

INSTANCES = [0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 6, 7, 7, 8]


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def gallery():
    """Instance 3 has no caption, nor has one picture of instance 2. Two pictures have no variants."""
    objects = noise(9, 32)[INSTANCES]
    captions = normalize(objects + 2 * noise(14, 32, seed=2))
    captions[[3, 6]] = 0
    variants = normalize(objects + noise(14, 32, seed=3))
    variants[[1, 9]] = 0
    embeddings = normalize(objects + noise(14, 32, seed=1))
    return Descriptors(embeddings, patch_codes(noise(14, 49, 16, seed=4)), captions.half(), variants.half())


@pytest.fixture
def queries():
    return Descriptors(normalize(noise(9, 32) + noise(9, 32, seed=5)), patch_codes(noise(9, 49, 16, seed=6)))


def naive_scores(query, gallery, instances):
    """The formula of docs/search.md, one picture at a time."""
    weights = scorer.WEIGHTS
    point = query.embeddings[0]

    def cosine_to_mean(vectors, picture):
        total = sum(vectors[at].float() for at, one in enumerate(instances) if one == instances[picture])
        return float(point @ total / total.norm()) if total.any() else None

    pictures = range(len(instances))
    shares = [gallery.variants[at] if gallery.variants[at].any() else gallery.embeddings[at] for at in pictures]
    to_picture = [float(point @ gallery.embeddings[at]) for at in pictures]
    to_caption = [cosine_to_mean(gallery.captions, at) for at in pictures]
    nearest = max((at for at in pictures if to_caption[at] is not None), key=to_picture.__getitem__)
    products = [
        (1 - to_picture[at]) ** weights["pictures"]
        * (1 - cosine_to_mean(shares, at)) ** weights["prototypes"]
        * (1 - (to_caption[at] or to_caption[nearest])) ** weights["captions"]
        for at in pictures
    ]
    for at in sorted(pictures, key=products.__getitem__)[: scorer.SHORTLIST]:
        similarity = float(patch_similarity(query.patches[0], gallery.patches[[at]]))
        products[at] *= (1 - similarity) ** weights["patches"]
    return [1 - product ** (1 / sum(weights.values())) for product in products]


def test_scores_follow_the_documented_formula(gallery, queries):
    full = Scorer(gallery, INSTANCES, "full")
    assert full.evidence == ["pictures", "captions", "variants", "patches"]
    expected = [naive_scores(queries[[row]], gallery, INSTANCES) for row in range(len(queries))]
    torch.testing.assert_close(full.scores(queries), torch.tensor(expected))


def test_hidden_pictures_are_as_good_as_gone(gallery, queries):
    hidden = noise(9, 14, seed=7) > 0.5
    scores = Scorer(gallery, INSTANCES, "full").scores(queries, hidden)
    assert (scores[hidden] == -math.inf).all()
    for row in range(len(queries)):
        kept = (~hidden[row]).nonzero()[:, 0].tolist()
        expected = naive_scores(queries[[row]], gallery[kept], [INSTANCES[at] for at in kept])
        torch.testing.assert_close(scores[row, kept], torch.tensor(expected))


def test_with_nothing_else_to_go_by_the_score_is_the_cosine(gallery, queries):
    cosines = queries.embeddings @ gallery.embeddings.T
    assert torch.equal(Scorer(gallery, INSTANCES, "cosine").scores(queries), cosines)
    assert torch.equal(Scorer(Descriptors(gallery.embeddings), range(14), "full").scores(queries), cosines)
    with pytest.raises(UserError, match="cosine, fused, full"):
        Scorer(gallery, INSTANCES, "best")


@pytest.mark.parametrize("scoring", ["fused", "full"])
def test_a_copy_of_a_picture_scores_one_whatever_the_captions_say(gallery, scoring):
    found = Scorer(gallery, INSTANCES, scoring).best(gallery, 2)
    assert found.pictures[:, 0].tolist() == list(range(14))
    assert (found.scores[:, 0] == 1).all() and (found.scores[:, 1] < 0.9).all()


def test_captions_that_do_not_describe_their_pictures_are_not_used(gallery):
    for captions in (normalize(noise(14, 32, seed=8)), gallery.captions[[0] * 14]):
        assert "captions" not in Scorer(replace(gallery, captions=captions.half()), INSTANCES, "full").evidence


@pytest.mark.parametrize("distinct", [True, False])
def test_the_best_candidates_are_those_of_a_full_sort(monkeypatch, distinct):
    monkeypatch.setattr(scorer, "SCORES_AT_ONCE", 1000)
    instances = [at // 60 if at < 120 else at for at in range(300)]
    pictures = normalize(3 * noise(300, 8)[instances] + noise(300, 8, seed=1))
    pictures[200] = pictures[150]
    queries = Descriptors(pictures[::10])
    ranker = Scorer(Descriptors(pictures), instances, "cosine")
    found = ranker.best(queries, 4, distinct=distinct)
    for row, scores in enumerate((queries.embeddings.double() @ pictures.double().T).tolist()):
        best = {}
        for at in sorted(range(300), key=lambda at: -scores[at]):
            best.setdefault(instances[at] if distinct else at, at)
        assert found.pictures[row].tolist() == list(best.values())[:4]


def test_patches_find_an_object_that_has_moved_into_another_background():
    scene, other, stranger = noise(3, 49, 64)
    other[30:46] = scene[:16]
    codes = patch_codes(torch.stack([scene, other, stranger, scene + 5 * noise(64, seed=1)]))
    same, moved, different, tinted = patch_similarity(codes[0], codes).tolist()
    assert same == tinted == 1 and moved > 0.8 and different < 0.45
    assert patch_codes(noise(2, 196, 768)).shape == patch_codes(noise(2, 60, 768)).shape == (2, 49, 96)


def test_records_give_each_picture_its_captions_or_class_and_its_variants():
    model = mmcontent.load("tiny:clip")
    first, second, third, extra = read_records("world:train:4")
    records = [first, replace(second, caption=None), replace(third, caption=None, label=None)]
    variant = replace(first, image=extra.image, source=first.image, engine="compose")
    gallery = Scorer.from_records(model, [*records, replace(first, caption="b")], "fused", "{}!", [variant]).gallery
    texts = model.embed_texts([f"{first.caption}!", "b!", f"{second.label}!"])
    expected = normalize(torch.stack([texts[0] + texts[1], texts[2], torch.zeros(48)]))
    torch.testing.assert_close(gallery.captions, expected.half())
    torch.testing.assert_close(gallery.variants[:1], model.embed_images([extra.image]).half())
    assert not gallery.variants[1:].any() and gallery.patches is None


def test_a_composed_query_finds_what_neither_part_finds_alone():
    objects, settings = normalize(noise(2, 6, 256), dim=2)
    shared = normalize(noise(256, seed=1), dim=0)
    photos = normalize((objects[:, None] + 0.5 * settings).flatten(0, 1))

    class Words:
        def embed_texts(self, texts):
            return normalize(torch.stack([shared + (0.3 * settings[int(t)] if t.isdigit() else 0) for t in texts]))

    wanted = [(thing, (thing + 1) % 6) for thing in range(6)]
    queries = compose_query(Words(), photos[::7], [str(setting) for _, setting in wanted], photos)
    assert (queries @ photos.T).argmax(dim=1).tolist() == [6 * thing + setting for thing, setting in wanted]
