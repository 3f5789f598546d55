from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mmcontent import InstanceSampler
from mmcontent.config.sections.training import Train
from mmcontent.records.record import Record
from mmcontent.sampling.indexed import IndexedData
from mmcontent.sampling.views import ViewBuilder
from mmcontent.variants.edits import load_vocabulary


def dataset(instances, batch_size, labelled=True, seed=0, steps=100):
    """Instance i has three images, belongs to cluster i % 8, and has a caption if it is even."""
    records = [
        Record(f"{i}-{view}", str(i), None if i % 2 else f"thing {i}", str(i % 8) if labelled else None)
        for i in range(instances)
        for view in range(3)
    ]
    choices = load_vocabulary().properties
    examples = ViewBuilder(prompts=2, allowed=lambda _: choices).build(records)
    noise = 0.01 * np.random.default_rng(0).standard_normal((instances, 8))
    circle = np.exp(1j * np.array([0, 0.1, 0.5, 0.6, 2, 2.1, 2.5, 2.6]))
    points = np.pad(np.stack([circle.real, circle.imag], axis=1), [(0, 0), (0, 6)])[np.arange(instances) % 8] + noise
    data = IndexedData("things", examples, Train(batch_size=batch_size, steps=steps), seed)
    data.find_lookalikes(lambda images: torch.tensor(points[instances_of(images)]))
    return data


def instances_of(images):
    return [int(image.partition("-")[0]) for image in images]


def items(examples):
    return [example.item for example in examples]


def test_a_batch_has_distinct_views_of_each_instance_and_a_text_for_each_captioned_image():
    batch = dataset(50, 21).batch(3)
    instances = instances_of(items(batch.images))
    assert len(set(items(batch.images))) == 20 and set(Counter(instances).values()) == {2}
    captioned = [instance for instance in instances if instance % 2 == 0]
    assert all(f"thing {instance}" in text for instance, text in zip(captioned, items(batch.texts), strict=True))
    assert len(dataset(3, 100).batch(0).images) == 6


def test_one_view_of_each_instance_is_a_real_image():
    sampler = InstanceSampler([at // 9 for at in range(36)], 192, is_variant=[at % 9 > 0 for at in range(36)])
    batches = [[index for index, _ in sampler.draw(step)] for step in range(60)]
    assert all(sum(index % 9 == 0 for index in batch) == 4 for batch in batches)
    assert len({index for batch in batches for index in batch}) == 36


def test_further_views_are_real_at_the_share_asked_for():
    is_variant = [at % 9 > 1 for at in range(36)]
    sampler = InstanceSampler([at // 9 for at in range(36)], 192, is_variant=is_variant, real_share=0.6)
    real = [not is_variant[index] for step in range(200) for index, _ in sampler.draw(step)[1::2]]
    assert abs(np.mean(real) - 0.6) < 0.06


def test_a_round_reaches_every_instance():
    data = dataset(50, 20)
    assert {one for step in range(5) for one in instances_of(items(data.batch(step).images))} == set(range(50))
    assert data.sampler.steps_per_epoch == 7.5


def test_a_batch_depends_on_seed_and_step_alone():
    used = dataset(50, 20)
    for step in range(12):
        used.batch(step)
    assert used.batch(7) == dataset(50, 20).batch(7) != dataset(50, 20, seed=1).batch(7)


@pytest.mark.parametrize("labelled", [True, False])
def test_look_alikes_come_together(labelled):
    data = dataset(256, 64, labelled)
    clusters = [len({one % 8 for one in instances_of(items(data.batch(step).images))}) for step in range(16)]
    assert np.mean(clusters) < 4.5  # 32 instances at random would meet nearly all 8


def test_a_short_run_needs_only_what_its_steps_draw():
    data = dataset(50, 20, steps=2)
    images, texts = data.drawn()
    batches = [data.batch(step) for step in range(3)]  # the third calibrates the logits
    assert set(images) == {image for batch in batches for image in items(batch.images)}
    assert set(texts) == {text for batch in batches for text in items(batch.texts)}
    assert len(texts) < len(dataset(50, 20).drawn()[1])


def test_the_sampler_serves_a_stock_data_loader():
    labels = torch.arange(30) // 3
    sampler = InstanceSampler(labels, batch_size=6, views=3)
    loader = DataLoader(torch.utils.data.TensorDataset(torch.arange(30), labels), batch_sampler=sampler)
    first, second = ([indices.tolist() for indices, _ in loader] for _ in range(2))
    assert sorted(index for batch in first for index in batch) == list(range(30))
    assert all(sorted(Counter(index // 3 for index in batch).values()) == [3, 3] for batch in first)
    assert first != second
    sampler.set_epoch(0)
    assert list(sampler) == first
