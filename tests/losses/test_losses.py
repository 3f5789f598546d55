import math
import random

import numpy as np
import pytest
import torch
from open_clip.loss import ClipLoss, SigLipLoss
from torch.nn.functional import normalize

from mmcontent import InstanceLoss, UserError
from mmcontent.losses import contrastive
from mmcontent.losses.gather import Embeddings
from mmcontent.losses.relations import Identities, View, relate
from mmcontent.records.record import Record
from mmcontent.sampling.views import ViewBuilder
from mmcontent.training.monitor import geometry


def naive_relation(a, a_is_text, b, b_is_text):
    """The table of docs/method.md, one pair at a time."""
    share_a_picture = a.near_duplicates == b.near_duplicates and a.instance != b.instance
    if a_is_text == b_is_text and a.key == b.key:
        return "ignored"
    if a.same == b.same:
        return "positive"
    if (a_is_text or b_is_text) and set(a.content) & set(b.content):
        return "ignored"
    return "ignored" if share_a_picture and not (a_is_text and b_is_text) else "negative"


def random_views(rng, count, are_texts):
    identities = []
    for _ in range(count):
        instance = rng.randint(1, 6)
        content = tuple(rng.sample(range(1, 9), 1 if are_texts else rng.randint(0, 3)))
        identities.append(View(instance, instance, max(instance, 2), 10 * instance + rng.randint(1, 3), content))
    embeddings = torch.tensor([[rng.gauss(0, 1) for _ in range(5)] for _ in range(count)]).reshape(count, 5)
    return identities, normalize(embeddings, dim=1).requires_grad_()


def naive_term(form, scale, bias, rows, columns):
    per_anchor = []
    for identity, embedding in zip(rows[0], rows[1], strict=True):
        kinds = [naive_relation(identity, rows[2], other, columns[2]) for other in columns[0]]
        pairs = [(kind, scale * embedding @ other) for kind, other in zip(kinds, columns[1], strict=True)]
        positives = [logit for kind, logit in pairs if kind == "positive"]
        negatives = [logit for kind, logit in pairs if kind == "negative"]
        if positives and form == "softmax":
            denominator = sum(logit.exp() for logit in positives + negatives)
            per_anchor.append(-sum((logit.exp() / denominator).log() for logit in positives) / len(positives))
        elif positives:
            signed = [logit + bias for logit in positives] + [-(logit + bias) for logit in negatives]
            per_anchor.append(-sum(logit.sigmoid().log() for logit in signed))
    return sum(per_anchor) / max(1, len(per_anchor))


@pytest.mark.parametrize("form", ["softmax", "sigmoid"])
@pytest.mark.parametrize("seed", range(12))
def test_loss_and_gradients_equal_a_naive_version(form, seed, monkeypatch):
    monkeypatch.setattr(contrastive, "PAIRS_AT_ONCE", [2**20, 20][seed % 2])
    rng = random.Random(seed)
    images, texts = (*random_views(rng, rng.randint(1, 12), False), False), (*random_views(rng, seed, True), True)
    bases = [random_views(rng, len(views[0]), False)[1] for views in (images, texts)]
    settings = {"image_image": 0.7, "image_text": 1.3, "text_text": 0.4, "keep": 2}
    loss = InstanceLoss(form=form, temperature=0.2, image_text_temperature=0.25, **settings)
    ours = loss.score(*(Embeddings(e, Identities.of(ids, kind)) for ids, e, kind in (images, texts)), *bases).total

    across = naive_term(form, 4, -2, images, texts)
    if form == "softmax":
        across = (across + naive_term(form, 4, -2, texts, images)) / 2
    drifts = [
        (1 - torch.cosine_similarity(v[1], base)).mean() for v, base in zip((images, texts), bases, strict=True) if v[0]
    ]
    expected = 0.7 * naive_term(form, 5, -2.5, images, images) + 0.4 * naive_term(form, 5, -2.5, texts, texts)
    expected = expected + 1.3 * across + 2 * sum(drifts) / len(drifts)
    torch.testing.assert_close(ours, expected)
    mine, naive = (torch.autograd.grad(total, images[1])[0] for total in (ours, expected))
    along = images[1].detach()  # only the part along the sphere reaches the weights
    torch.testing.assert_close(*(g - (g * along).sum(1, keepdim=True) * along for g in (mine, naive)))


@pytest.mark.parametrize("form", ["softmax", "sigmoid"])
def test_plain_pairs_give_open_clips_loss(form):
    torch.manual_seed(0)
    images, texts = (normalize(torch.randn(9, 16), dim=1) for _ in range(2))
    scale, bias = torch.tensor(117.0), torch.tensor(-12.9)  # SigLIP's, above the usual cap of 100
    loss = InstanceLoss(
        {"logit_scale": scale.log(), "logit_bias": bias},
        form=form, image_image=0, text_text=0, keep=0, image_text_temperature="model",
    )  # fmt: skip
    theirs = ClipLoss()(images, texts, scale) if form == "softmax" else SigLipLoss()(images, texts, scale, bias)
    torch.testing.assert_close(loss(images, range(9), texts, captions=list("abcdefghi")).total, theirs)


def test_equal_captions_are_not_pushed_apart():
    same = torch.ones(2, 4)
    loss = InstanceLoss()
    assert loss(same, ["a", "b"], same).terms["image_text"] == pytest.approx(math.log(2), abs=1e-5)
    assert loss(same, ["a", "b"], same, captions=["A dog", "a dog"]).terms["image_text"] == 0
    with pytest.raises(UserError, match="one instance"):
        loss(same, ["a"])


RECORDS = [
    Record("gala.png", "gala", "Gala apple", "apple"),
    Record("gala2.png", "gala", "a sketch of Gala apple", "apple", style={"medium": "a sketch of"}, source="gala.png"),
    Record("gala3.png", "gala", "a red fruit", "apple"),
    Record("fuji.png", "fuji", "Fuji apple", "apple"),
    Record("plain.png", "plain", "an apple", "apple"),
    Record("gala.png", "boxed", "Gala box", "box"),
    Record("other.png", "other", "gala Apple.", "toy"),
]


def first_row(positives, row_is_text, columns_are_texts):
    """How the first record's image or text relates to each: + positive, . ignored, - negative."""
    built = ViewBuilder(positives).build(RECORDS, [["boxed", "gala"]])
    examples = [next(one for one in built if one.captions[0][0].item == row.caption.rstrip(".")) for row in RECORDS]

    def identities(are_texts):
        rng = np.random.default_rng(0)
        return Identities.of([one.draw_text(rng) if are_texts else one.image for one in examples], are_texts)

    rows, columns = identities(row_is_text), identities(columns_are_texts)
    positive, ignored = relate(rows, columns)
    assert not (positive & ignored).any()
    return "".join("+" if p else "." if i else "-" for p, i in zip(positive[0], ignored[0], strict=True))


def test_relations_from_records():
    assert first_row("instance", False, False) == ".++--.-"  # the sixth shares a photo
    assert first_row("instance", False, True) == "+++-..."  # "an apple" is only the class
    assert first_row("instance", True, True) == ".++---."  # a shared class is no positive


@pytest.mark.parametrize(
    ("positives", "expected"), [("class", ".++++.-"), ("caption", ".+---.+"), ("image", ".+---+-")]
)
def test_the_baselines_swap_what_same_means(positives, expected):
    assert first_row(positives, False, False) == expected


@pytest.mark.parametrize("pairs_at_once", [2**20, 20])
def test_alignment_plus_uniformity_equals_its_formula(monkeypatch, pairs_at_once):
    monkeypatch.setattr(contrastive, "PAIRS_AT_ONCE", pairs_at_once)
    raw = torch.tensor(np.random.default_rng(0).standard_normal((8, 5)), dtype=torch.float32, requires_grad=True)
    ours = InstanceLoss(form="align_uniform")(raw, [0, 1, 2, 3] * 2).total
    points = normalize(raw)
    apart = [(points[a] - points[b]).square().sum() for a in range(8) for b in range(a) if (a - b) % 4]
    expected = (points[:4] - points[4:]).square().sum(dim=1).mean() + (-2 * torch.stack(apart)).exp().mean().log()
    torch.testing.assert_close((ours, torch.autograd.grad(ours, raw)), (expected, torch.autograd.grad(expected, raw)))


def test_geometry_of_known_points():
    identities = Identities.of([View(1 + i // 2, 1 + i // 2, 1 + i // 2, i + 1, ()) for i in range(4)], False)
    pairs = geometry(Embeddings(torch.eye(2).repeat_interleave(2, dim=0), identities))
    assert {name: value.item() for name, value in pairs.items()} == pytest.approx(
        {"alignment": 0, "uniformity": math.log((2 + 4 * math.exp(-4)) / 6)}
    )
