"""Image-text retrieval. Any valid match counts: each caption of an image, and each image with that caption."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from scipy import sparse

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Resampler
from mmcontent.evaluation.metrics import Metric, Metrics
from mmcontent.records.record import Record
from mmcontent.search.ranking import Pairs, Ranking, Search, codes, rank

DEPTHS = (1, 5, 10)


def retrieval_metrics(records: Sequence[Record], model: Model) -> Metrics:
    """Recall in both directions, under CLIP_benchmark's names: `image_retrieval` is text searching for images."""
    captioned = [record for record in records if record.caption]
    metrics = {}
    for sought, label in (("image", "text → image"), ("text", "image → text")):
        ranking, instances = retrieve(captioned, model, sought)
        resampler = Resampler(instances)
        for depth in DEPTHS:
            estimate = resampler.mean(ranking.first_match.numpy() < depth)
            metrics[f"{sought}_retrieval_recall@{depth}"] = Metric(f"{label}, top-{depth}", estimate)
    return metrics


def retrieve(captioned: Sequence[Record], model: Model, sought: str) -> tuple[Ranking, list[str]]:
    """Search for each distinct caption's `image`, or for each distinct image's `text`.

    Returns:
        The ranking, and the instance of each of its queries.
    """
    pictures = {record.image: record.instance for record in captioned}
    captions = {str(record.caption): record.instance for record in captioned}
    images = model.embed_images(list(pictures))
    texts = model.embed_texts(list(captions))
    of_images = [record.image for record in captioned]
    of_texts = [record.caption for record in captioned]
    if sought == "image":
        return rank(Search.by_cosine(texts, images), listed_pairs(of_texts, of_images)), list(captions.values())
    return rank(Search.by_cosine(images, texts), listed_pairs(of_images, of_texts)), list(pictures.values())


def listed_pairs(queries: Sequence[Hashable], answers: Sequence[Hashable]) -> Pairs:
    """The pairs of the two lists, with each side's distinct values numbered in order of first appearance."""
    matrix = sparse.csr_array((np.ones(len(queries), bool), (codes(queries), codes(answers))))
    return lambda rows: torch.from_numpy(matrix[rows.numpy()].toarray())
