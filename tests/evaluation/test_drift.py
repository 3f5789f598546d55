import json

import numpy as np
import pytest
from scipy.stats import pearsonr

import mmcontent
from mmcontent.evaluation.drift import pictograms, prompts


def test_the_pictures_and_words_are_all_different():
    pictures = [np.asarray(one.load().convert("L"), float) for one in pictograms()]
    shapes = [np.abs(picture - np.median(picture)).ravel() > 40 for picture in pictures]
    assert np.corrcoef(shapes)[np.triu_indices(len(shapes), 1)].max() < 0.8  # a font's missing glyphs are all alike
    assert len({one.cache_key for one in pictograms()}) == len(pictures)
    assert len(set(prompts())) == len(prompts()) > 100


@pytest.mark.slow
def test_drift_is_the_correlation_with_the_bases_scores_and_grows_with_alpha(trained):
    pictures = [one.load() for one in pictograms()]
    base, tuned = (
        (model.embed_images(pictures) @ model.embed_texts(prompts()).T).numpy()
        for model in (mmcontent.load("tiny:siglip"), mmcontent.load(trained.folder))
    )
    expected = np.mean([pearsonr(*rows).statistic for rows in zip(base, tuned, strict=True)])
    assert trained.results["drift"]["agreement"]["value"] == pytest.approx(expected, abs=2e-3)
    points = json.loads((trained.folder / "report.json").read_text())["sweeps"][0]["points"]
    agreements = [point["agreement"] for point in points]
    assert agreements[0] == pytest.approx(1) and agreements[-1] < 0.9
    assert agreements == sorted(agreements, reverse=True)
    assert any("may have fallen" in note for note in trained.results["notes"]) == (expected < 0.9)
