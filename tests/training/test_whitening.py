import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from transformers import AutoModel, AutoProcessor

import mmcontent
from mmcontent.encoders.whitening import fold_whitening
from mmcontent.records.reading import read_records
from mmcontent.training import whitening
from mmcontent.training.whitening import discriminant

SETTINGS = {
    "model": "tiny:siglip",
    "data": "world:gallery:8",
    "tune": "head",
    "variants.per_image": 6,
    "variants.size": 48,
    "variants.prompts": 0,
    "gate.enabled": False,
    "masks.auto": False,
    "train.steps": 2,
    "train.interpolate": 0.5,
    "validation.queries": "world:queries:4",
    "validation.gallery": "world:gallery:4",
    "whitening.dimensions": 6,
    "whitening.strength": 2,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whitening") / "run"
    mmcontent.train(**SETTINGS, output=str(folder), export=True)
    return folder


def raw_outputs(run, alpha, whitened):
    """The stock library's outputs before they are normalised, and the instance of each image."""
    weights = load_file(run / "weights.safetensors")
    encoder = mmcontent.load_encoder("tiny:siglip")
    encoder.interpolate({name: value for name, value in weights.items() if "whitening" not in name}, alpha)
    model = encoder.library_model
    if whitened:
        fold_whitening(model, weights, alpha)
    records = read_records(run / "variants")
    pixels = torch.stack([encoder.preprocess(Image.open(record.image)) for record in records])
    ids = torch.stack([encoder.text.prepare(record.caption) for record in records[::6]])
    with torch.no_grad():
        images = model.vision_model(pixel_values=pixels).pooler_output
        texts = model.text_model(input_ids=ids).pooler_output
    return images, texts, [record.instance for record in records]


def test_with_little_ridge_the_projection_spans_scikit_learns_discriminants(monkeypatch):
    monkeypatch.setattr(whitening, "RIDGE", 1e-9)
    torch.manual_seed(0)
    labels = torch.arange(4).repeat(30)
    features = torch.randn(4, 8).double()[labels] + torch.randn(120, 8).double() @ torch.randn(8, 8).double()
    features -= features.mean(dim=0)
    ours = features @ discriminant(features, labels, 3)
    theirs = torch.from_numpy(LinearDiscriminantAnalysis().fit_transform(features.numpy(), labels.numpy()))
    ratios = torch.pdist(ours) / torch.pdist(theirs)
    assert ratios.std() < 1e-5 * ratios.mean()


def test_identical_views_give_no_projection():
    features = torch.tensor([[1.0, 0], [1, 0], [-1, 0], [-1, 0]]).double()
    assert discriminant(features, torch.tensor([0, 0, 1, 1]), 1) is None


@pytest.mark.slow
def test_it_gathers_each_instance_where_no_text_looks(run):
    def separation(images, instances):
        same = torch.tensor([[one == other for one in instances] for other in instances])
        unit = torch.nn.functional.normalize(images)
        distances = torch.cdist(unit, unit)
        return distances[~same].mean() / distances[same].mean()

    before, _, instances = raw_outputs(run, 0.5, whitened=False)
    after, texts, _ = raw_outputs(run, 0.5, whitened=True)
    basis = load_file(run / "weights.safetensors")["whitening.basis"]
    assert separation(after, instances) > 1.05 * separation(before, instances)
    assert (texts @ basis).abs().max() < 1e-4
    assert float((after @ basis).norm(dim=1).mean() / before.norm(dim=1).mean()) == pytest.approx(2, rel=0.15)
    assert ((after - before) @ texts.T).norm() < 0.1 * (before @ texts.T).norm()


@pytest.mark.slow
def test_alpha_zero_is_the_base_model(run):
    for plain, folded in zip(raw_outputs(run, 0, False)[:2], raw_outputs(run, 0, True)[:2], strict=True):
        assert torch.equal(plain, folded)


@pytest.mark.slow
def test_the_run_and_its_stock_export_embed_alike(run):
    files = [record.image for record in read_records(run / "variants")]
    inputs = AutoProcessor.from_pretrained(run / "export")(images=list(map(Image.open, files)), return_tensors="pt")
    with torch.no_grad():
        stock = AutoModel.from_pretrained(run / "export").vision_model(**inputs).pooler_output
    assert torch.allclose(stock, raw_outputs(run, 0.5, whitened=True)[0], atol=1e-3)
    assert torch.cosine_similarity(stock, mmcontent.load(run).embed_images(files)).min() > 0.999


@pytest.mark.slow
def test_another_family_trains_without_it_and_says_so(tmp_path, capsys):
    mmcontent.train(**SETTINGS | {"model": "tiny:clip", "variants.per_image": 1}, output=str(tmp_path / "run"))
    assert "No whitening: it needs a SigLIP" in capsys.readouterr().err
    assert not any("whitening" in name for name in load_file(tmp_path / "run/weights.safetensors"))
