"""The terms beside the three contrastive ones, each against a version written pair by pair."""

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import mmcontent
from mmcontent import InstanceLoss, UserError
from mmcontent.losses.base_model import WORDS
from mmcontent.losses.gather import Embeddings
from mmcontent.losses.relations import Identities, View, relate_by_setting
from mmcontent.utils.files import asset

BEACH, SHELF, DARK = 11, 12, 13
IMAGES = [(1, (BEACH, DARK)), (1, (SHELF,)), (1, ()), (2, (BEACH,)), (2, (SHELF,))]
TEXTS = [(1, (BEACH,)), (1, ()), (1, (SHELF, DARK)), (2, (SHELF,))]


def views(described, are_texts, seed, class_names=()):
    identities = [
        View(one, one, one, 100 * seed + row + 1, (one,), (), setting, row in class_names)
        for row, (one, setting) in enumerate(described)
    ]
    points = torch.randn(len(described), 6, generator=torch.Generator().manual_seed(seed))
    return Embeddings(normalize(points, dim=1).requires_grad_(), Identities.of(identities, are_texts))


def test_a_text_is_true_of_the_views_that_show_all_of_its_setting():
    images, texts = views(IMAGES, False, 0).identities, views(TEXTS, True, 1).identities
    positive, ignored = relate_by_setting(texts, images)
    signs = torch.where(positive, ord("+"), torch.where(ignored, ord("."), ord("-")))
    assert [bytes(row.tolist()).decode() for row in signs] == ["+--..", ".....", "---..", "...-+"]
    assert torch.equal(relate_by_setting(images, texts).positive, positive.T)


def test_the_setting_and_image_text_terms_equal_their_formulas():
    images, texts = views(IMAGES, False, 0), views(TEXTS, True, 1)
    loss = InstanceLoss(image_image=0, setting=1, image_text_temperature=0.5)
    terms = loss.score(images, texts, None, None).terms
    cosines = texts.embeddings @ images.embeddings.T

    def against(row, positive, negatives, temperature):
        return cross_entropy(row[[positive, *negatives]] / temperature, torch.tensor(0))

    def instance_term(matrix, rows, columns):
        per_row = []
        for row, (owner, _) in zip(matrix, rows, strict=True):
            others = [at for at, (one, _) in enumerate(columns) if one != owner]
            own = [against(row, at, others, 0.5) for at in range(len(columns)) if at not in others]
            per_row.append(sum(own) / len(own))
        return sum(per_row) / len(per_row)

    expected = (instance_term(cosines, TEXTS, IMAGES) + instance_term(cosines.T, IMAGES, TEXTS)) / 2
    torch.testing.assert_close(terms["image_text"], expected)
    of_texts = (against(cosines[0], 0, [1, 2], 0.015) + against(cosines[3], 4, [3], 0.015)) / 2
    of_images = (against(cosines[:, 0], 0, [2], 0.015) + 0) / 2  # the last image has no wrong text to beat
    torch.testing.assert_close(terms["setting"], (of_texts + of_images) / 2)


def test_the_distill_term_is_the_divergence_from_the_base_models_scores():
    base = mmcontent.load("tiny:siglip", precision="fp32")
    texts = base.embed_texts([f"a photo of a {word}." for word in asset(WORDS).read_text().splitlines()])
    student, teacher = normalize(torch.randn(2, 5, texts.shape[1], generator=torch.Generator().manual_seed(0)), dim=2)
    loss = InstanceLoss(image_image=0, image_text=0, distill=2)
    loss.terms["distill"].prepare(base)
    images = views(IMAGES, False, 0)._replace(embeddings=student)
    no_texts = views([], True, 1)._replace(embeddings=student[:0])
    ours, theirs = ((100 * one @ texts.T).double().softmax(dim=1) for one in (student, teacher))
    expected = (theirs * (theirs / ours).log()).sum(dim=1).mean()
    assert loss.score(images, no_texts, base_images=teacher).total.item() == pytest.approx(2 * expected.item(), 1e-4)


def test_training_orders_the_named_view_over_other_views_over_other_instances():
    images, texts = views(IMAGES, False, 0), views(TEXTS, True, 1)
    loss = InstanceLoss(setting=1, temperature=0.2, image_text_temperature=0.1)
    optimizer = torch.optim.Adam([images.embeddings, texts.embeddings], 0.05)
    for _ in range(100):
        unit = [Embeddings(normalize(points, dim=1), identities) for points, identities in (images, texts)]
        optimizer.zero_grad()
        loss.score(*unit, None, None).total.backward()
        optimizer.step()
    on_a_beach, bare_name = (unit[1].embeddings @ unit[0].embeddings.T)[:2]
    assert on_a_beach[0] > on_a_beach[1:3].max() + 0.1
    assert on_a_beach[1:3].min() > on_a_beach[3:].max() + 0.1
    assert bare_name[:3].min() > bare_name[3:].max() + 0.1


@pytest.mark.parametrize("frozen", [True, False])
def test_a_class_name_moves_images_but_not_the_text_tower(frozen):
    images, texts = views(IMAGES, False, 0), views(TEXTS, True, 1, class_names=[1])
    loss = InstanceLoss(image_image=0, image_text_temperature=1, freeze_class_names=frozen)
    loss.score(images, texts, None, None).total.backward()
    assert texts.embeddings.grad.any(dim=1).tolist() == [True, not frozen, True, True]
    assert images.embeddings.grad.any(dim=1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"positives": "class"}, "each view's class"),
        ({"keep": 1}, "no base embeddings"),
        ({"setting": 1}, "setting needs"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        InstanceLoss(**settings)(torch.eye(4), [0, 0, 1, 1])
