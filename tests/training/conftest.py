import pytest

import mmcontent
from mmcontent.training.step import TrainingStep


@pytest.fixture
def scored():
    """Ask for this to have a run scored and reported. Tests of the command line always are."""


@pytest.fixture(autouse=True)
def no_report_unless_asked_for(request, monkeypatch):
    """Scoring takes longer than a few tiny steps."""
    if not {"scored", "cli"} & set(request.fixturenames):
        monkeypatch.setattr("mmcontent.pipeline.evaluate_model", lambda *_: {})
        monkeypatch.setattr("mmcontent.pipeline.Validate", lambda *_: mmcontent.Callback())


@pytest.fixture
def batches(monkeypatch):
    """Every batch that a step is given."""
    seen = []
    step = TrainingStep.__call__
    monkeypatch.setattr(TrainingStep, "__call__", lambda *given: seen.append(given[1]) or step(*given))
    return seen
