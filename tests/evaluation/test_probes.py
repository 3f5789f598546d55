from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from mmcontent.evaluation.probes import effective_rank, few_shot_metrics, geometry_metrics, independent_groups, split
from mmcontent.records.reading import read_records
from mmcontent.records.record import Record


def test_a_probe_cannot_win_by_remembering_instances_copies_or_groups(planted, tmp_path):
    def vector(name):
        return np.random.default_rng(list(name.encode())).normal(size=64)

    records = [Record(tmp_path / str(at), f"thing {at // 4}", label=f"class {at // 4 % 6}") for at in range(144)]
    for one in records:
        one.image.write_text(one.image.name)
    with_class = planted({one.image: vector(one.instance) + 2 * vector(one.label) for one in records})
    without = planted({one.image: vector(one.instance) for one in records})
    assert few_shot_metrics(records, with_class)["probe/4-shot"].value > 0.95
    assert few_shot_metrics(records, without)["probe/4-shot"].value < 0.4
    copies = [replace(one, instance=f"{one.image.name} {copy}") for one in records for copy in (0, 1)]
    train, test = split([one.label for one in copies], independent_groups(copies))
    assert len(test) > 100 and not {copies[row].image for row in train} & {copies[row].image for row in test}
    frames = [replace(one, instance=one.image.name, group=one.instance) for one in records]
    train, test = split([one.label for one in frames], independent_groups(frames))
    assert len(test) > 50 and not {frames[row].group for row in train} & {frames[row].group for row in test}


def test_geometry_equals_the_naive_formulas(tiny):
    records = [
        replace(one, style={"side": str(index % 2)}) for index, one in enumerate(read_records("world:queries:12"))
    ]
    found = {key: metric.value for key, metric in geometry_metrics(records, tiny).items()}
    images = tiny.embed_images([one.image for one in records]).numpy()
    texts = tiny.embed_texts([f"a photo of {one.caption}." for one in records]).numpy()
    distances, same = pdist(images, "sqeuclidean"), pdist(np.arange(48)[:, None] // 4) == 0
    assert found["alignment"] == pytest.approx(distances[same].mean(), rel=1e-3)
    assert found["uniformity"] == pytest.approx(np.log(np.exp(-2 * distances[~same]).mean()), rel=1e-3)
    assert found["modality_gap"] == pytest.approx(np.linalg.norm(images.mean(0) - texts.mean(0)), rel=1e-3)
    assert {"reads/instance", "reads/class", "reads/style.side"} < set(found)
    assert effective_rank(np.vstack([np.eye(5, 9), -np.eye(5, 9)])) == pytest.approx(5)
