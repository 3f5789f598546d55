from collections import Counter

import numpy as np
import pytest

from mmcontent.config.sections.training import Train
from mmcontent.records.record import Record
from mmcontent.sampling.sampler import InstanceSampler
from mmcontent.sampling.views import build_groups
from mmcontent.variants.edits import load_vocabulary


def sampler(instances, batch_size, labelled=True, seed=0):
    """Instance i has three images, belongs to cluster i % 8, and has a caption if it is even."""
    records = [
        Record(f"{i}-{view}", str(i), None if i % 2 else f"thing {i}", str(i % 8) if labelled else None)
        for i in range(instances)
        for view in range(3)
    ]
    units = build_groups(records, "instance", [], lambda _: load_vocabulary().properties, 2, 0)
    noise = 0.01 * np.random.default_rng(0).standard_normal((instances, 8))
    circle = np.exp(1j * np.array([0, 0.1, 0.5, 0.6, 2, 2.1, 2.5, 2.6]))
    points = np.pad(np.stack([circle.real, circle.imag], axis=1), [(0, 0), (0, 6)])[np.arange(instances) % 8] + noise
    return InstanceSampler(units, Train(batch_size=batch_size), seed, lambda images: points)


def instances_of(batch):
    return [int(image.partition("-")[0]) for image in batch.images]


def test_a_batch_has_distinct_views_of_each_instance_and_a_text_for_each_captioned_image():
    batch = sampler(50, 21).batch(3)
    assert len(set(batch.images)) == 20 and set(Counter(instances_of(batch)).values()) == {2}
    captioned = [instance for instance in instances_of(batch) if instance % 2 == 0]
    assert all(f"thing {instance}" in text for instance, text in zip(captioned, batch.texts, strict=True))
    assert len(sampler(3, 100).batch(0).images) == 6


def test_one_view_of_each_instance_is_a_real_image():
    records = [Record(f"{i}-{v}", str(i), engine="compose" if v else None) for i in range(4) for v in range(9)]
    one = InstanceSampler(build_groups(records, "instance", [], None, 0, 0), Train(), 0, None)
    batches = [one.batch(step).images for step in range(60)]
    assert all(sum(image.endswith("-0") for image in images) == 4 for images in batches)
    assert len({image for images in batches for image in images}) == 36


def test_further_views_are_real_at_the_share_asked_for():
    records = [Record(f"{i}-{v}", str(i), engine="compose" if v > 1 else None) for i in range(4) for v in range(9)]
    one = InstanceSampler(build_groups(records, "instance", [], None, 0, 0), Train(real_share=0.6), 0, None)
    real = [image.endswith(("-0", "-1")) for step in range(200) for image in one.batch(step).images[1::2]]
    assert abs(np.mean(real) - 0.6) < 0.06


def test_a_round_reaches_every_instance():
    one = sampler(50, 20)
    assert {instance for step in range(5) for instance in instances_of(one.batch(step))} == set(range(50))
    assert one.steps_per_epoch == 7.5


def test_a_batch_depends_on_seed_and_step_alone():
    used = sampler(50, 20)
    for step in range(12):
        used.batch(step)
    assert used.batch(7)[::2] == sampler(50, 20).batch(7)[::2] != sampler(50, 20, seed=1).batch(7)[::2]


@pytest.mark.parametrize("labelled", [True, False])
def test_look_alikes_come_together(labelled):
    one = sampler(256, 64, labelled)
    clusters = [len({instance % 8 for instance in instances_of(one.batch(step))}) for step in range(16)]
    assert np.mean(clusters) < 4.5  # 32 instances at random would meet nearly all 8
