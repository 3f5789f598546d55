import itertools
import json
import math

import pytest
import torch
import transformers
from torch.nn.functional import normalize

import mmcontent
from mmcontent import UserError
from mmcontent.config.sections.objective import Style
from mmcontent.losses import contrastive
from mmcontent.losses.gather import Embeddings
from mmcontent.losses.relations import Identities, View
from mmcontent.losses.style import StyleLoss
from mmcontent.records.reading import read_records
from mmcontent.sampling.views import StyleIds
from mmcontent.variants.edits import load_vocabulary
from support.helpers import assert_same_weights, log_of, words, write_shards

HEADS = {"style.properties": ["background", "light"]}
# The instance, background and light of six images and then three texts. 0 is not known.
VIEWS = [(1, 0, 0), (1, 1, 1), (2, 1, 2), (2, 2, 0), (3, 2, 2), (3, 3, 1), (1, 1, 0), (2, 0, 2), (3, 3, 1)]


def naive(form, spaces, temperature):
    def logit(space, i, j):
        return spaces[space][i] @ spaces[space][j] / temperature

    def mean(values):
        return sum(values) / len(values)

    terms = []
    for space in (1, 2):
        known = [i for i, view in enumerate(VIEWS) if view[space]]
        pairs = [(i, j) for i, j in itertools.permutations(known, 2) if VIEWS[i][space] == VIEWS[j][space]]
        if form == "eastwood":
            terms.append(mean([-logit(space, i, j) for i, j in pairs]))
            continue
        total = {i: sum(logit(space, i, j).exp() for j in known if j != i).log() for i, _ in pairs}
        terms.append(mean([mean([total[i] - logit(space, i, j) for at, j in pairs if at == i]) for i in total]))
    if form == "looc":
        return mean(terms)
    terms.append(mean([-logit(0, i, i ^ 1) for i in range(6)]))
    joint = [[mean([logit(space, i, j) for space in range(3)]) for j in range(6) if j // 2 != i // 2] for i in range(6)]
    return mean(terms) + mean([torch.stack(row).logsumexp(0) for row in joint])


@pytest.mark.parametrize("pairs_at_once", [2**20, 20])
@pytest.mark.parametrize("form", ["looc", "eastwood"])
def test_the_style_loss_and_its_gradient_equal_the_naive_formula(form, pairs_at_once, monkeypatch):
    monkeypatch.setattr(contrastive, "PAIRS_AT_ONCE", pairs_at_once)
    raw = torch.randn(9, 5 + 2 * 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    spaces = [normalize(part) for part in raw.split([5, 3, 3], dim=1)]
    ids = [View(one, one, one, row, (), tuple(style)) for row, (one, *style) in enumerate(VIEWS)]
    images = Embeddings(torch.cat(spaces, dim=1)[:6], Identities.of(ids[:6], False, 2))
    texts = Embeddings(torch.cat(spaces, dim=1)[6:], Identities.of(ids[6:], True, 2))
    ours = StyleLoss(Style(properties=["a", "b"], form=form, size=3))(images, texts, images, texts)
    expected = naive(form, spaces, 0.1)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, raw, retain_graph=True) for one in (ours, expected)))


def test_all_words_for_one_choice_are_one_value():
    value = StyleIds(load_vocabulary(), ["background", "viewpoint"]).of_heads
    beach, sand, grass = (value({"background": one}) for one in ("on a beach", "On sand", "on grass"))
    assert beach == sand != grass
    assert beach[1] == 0 != value({"viewpoint": "from above"})[1]


@pytest.mark.slow
def test_words_find_their_pictures_in_a_style_space(quick, tmp_path):
    (tmp_path / "edits.yaml").write_text(
        "properties:\n  background:\n"
        "  - {effect: planks, colours: ['#c02020'], words: [on red]}\n"
        "  - {effect: planks, colours: ['#20c020'], words: [on green]}\n"
        "  - {effect: planks, colours: ['#2020c0'], words: [on blue]}\n"
    )
    settings = {"style.properties": "background", "variants.vocabulary": tmp_path / "edits.yaml", "train.steps": 40}
    mmcontent.train(quick | settings | {"variants.per_image": 6, "train.batch_size": 32, "train.views": 4})
    other = (
        quick
        | settings
        | {"data": "world:gallery:8", "output": tmp_path / "other", "train.steps": 1, "variants.per_image": 6}
    )
    mmcontent.train(other)
    unseen, names = read_records(tmp_path / "other/variants/manifest.csv"), ["on red", "on green", "on blue"]
    model = mmcontent.load(quick["output"], space="background")
    guesses = (model.embed_images([one.image for one in unseen]) @ model.embed_texts(names).T).argmax(dim=1)
    assert sum(names[at] == one.style["background"] for at, one in zip(guesses, unseen, strict=True)) >= 0.7 * len(
        unseen
    )


@pytest.mark.slow
def test_looc_heads_on_a_frozen_trunk_leave_the_content_space_as_it_was(quick, tmp_path):
    plain = quick | {"train.max_grad_norm": None, "output": tmp_path / "plain"}
    mmcontent.train(plain)
    mmcontent.train(plain | HEADS | {"output": tmp_path / "heads"})
    found = [mmcontent.load(tmp_path / name).embed_texts(["a red mug"]) for name in ("plain", "heads")]
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "tune", "format"), [("tiny:siglip", "head", "open_clip"), ("tiny:clip", "lora", "transformers")]
)
def test_an_export_is_a_plain_model_with_the_heads_beside_it(
    quick, catalog, tmp_path, scored, models, model, tune, format
):
    mmcontent.train(quick | HEADS | {"model": models(model), "tune": tune})
    folder, pictures = (
        mmcontent.export_model(quick["output"], tmp_path / "out", format=format),
        [read_records(catalog)[0].image],
    )
    for space in ("content", "background", "light"):
        run, export = (mmcontent.load(one, space=space) for one in (quick["output"], folder))
        assert (run.embed_images(pictures) @ export.embed_images(pictures).T).item() > 0.999
        assert (run.embed_texts("on a beach") @ export.embed_texts("on a beach").T).item() > 0.999
    if format == "transformers":
        assert not transformers.AutoModel.from_pretrained(folder, output_loading_info=True)[1]["unexpected_keys"]
    (folder / "style_heads.safetensors").write_bytes(b"cut off")
    with pytest.raises(UserError, match=r"style_heads\.safetensors is damaged"):
        mmcontent.load(folder, space="light")


@pytest.mark.slow
def test_commands_choose_a_space_and_never_mix_two(cli, quick, catalog, tmp_path):
    mmcontent.train(quick | HEADS)
    model, gallery = ["--model", quick["output"]], tmp_path / "light.parquet"
    assert cli("embed", catalog, *model, "--space", "light", "--out", gallery).code == 0
    assert (
        cli("search", gallery, *model, "--space", "light", "--text", "poorly lit", "--json", tmp_path / "s.json").code
        == 0
    )
    light = mmcontent.load(quick["output"], space="light")
    best = (light.embed_images([one.image for one in read_records(catalog)]) @ light.embed_texts("poorly lit").T).max()
    assert json.loads((tmp_path / "s.json").read_text())["searches"][0]["matches"][0]["score"] == pytest.approx(
        best.item(), abs=1e-5
    )
    for space in ("content", "background"):
        assert "another space" in cli("search", gallery, *model, "--space", space, "--text", "dim").err
    assert "content, background, light" in cli("search", catalog, *model, "--space", "pose", "--text", "far").err
    assert "no style heads" in cli("search", catalog, "--model", "tiny:clip", "--space", "pose", "--text", "far").err
    variants = f"{quick['output']}/variants/manifest.csv"
    assert cli("eval", "suite", variants, *model, "--space", "light", "--out", tmp_path / "report").code == 0
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert report["fingerprints"] == [light.encoder.fingerprint()]


@pytest.mark.slow
def test_a_run_with_heads_resumes_exactly(quick, tmp_path):
    settings = quick | HEADS | {"style.form": "eastwood", "train.save_every": 2}
    mmcontent.train(settings)
    mmcontent.train(settings | {"output": tmp_path / "again"})
    (tmp_path / "again/weights.safetensors").unlink()
    (tmp_path / "again/checkpoints/step-00000004.safetensors").unlink()
    mmcontent.train(output=tmp_path / "again")
    assert_same_weights(quick["output"], tmp_path / "again")


def test_heads_train_on_a_stream(quick, tmp_path):
    stream = {
        "data": write_shards(tmp_path, [8, 8]),
        "stream": True,
        "variants.per_image": 0,
        "style.properties": "pose",
    }
    mmcontent.train(quick | stream)
    terms = [entry["style"] for entry in log_of(quick["output"]) if "style" in entry]
    assert len(terms) == 4
    assert all(map(math.isfinite, terms))
    assert max(terms) > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"style.properties": "backgrund"}, "that they have: medium"),
        ({"style.properties": "content"}, "none 'content'"),
        ({"style.properties": "light", "variants.describe": False}, "variants.describe"),
    ],
)
def test_heads_with_nothing_to_learn_are_refused(cli, quick, settings, message):
    result = cli("train", *words(quick | settings))
    assert (result.code, message in result.err) == (2, True)
