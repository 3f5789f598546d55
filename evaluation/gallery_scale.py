"""Processor time and peak memory of large galleries, on random embeddings. Run each part in a process of its own.

python evaluation/gallery_scale.py search  [--rows 100000]
python evaluation/gallery_scale.py cluster [--rows 200000]
"""

import argparse
import resource
import time
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.functional import normalize

import mmcontent

WIDTH = 768


@contextmanager
def measured(title):
    processor = time.process_time()
    wall = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    seconds = f"{time.process_time() - processor:.2f} s of processor time, {time.perf_counter() - wall:.2f} s in all"
    print(f"{title}: {seconds}; peak of the process {peak:.2f} GB")


def unit_vectors(count, width=WIDTH):
    vectors = torch.randn(count, width)
    return normalize(vectors, out=vectors)


def near(vectors, spread):
    """Unit vectors at a cosine of about 1 / sqrt(1 + spread²) from these."""
    moved = unit_vectors(*vectors.shape).mul_(spread).add_(vectors)
    return normalize(moved, out=moved)


def make_rows(count, folder="/pictures"):
    return [
        {"image": f"{folder}/{n // 1000}/{n}.jpg", "caption": None, "instance": f"sku-{n}", "digest": f"{n:032x}"}
        for n in range(count)
    ]


def search(options):
    gallery = mmcontent.Gallery(None, make_rows(options.rows), unit_vectors(options.rows))
    queries = near(gallery.embeddings, 1)
    with measured(f"{options.rows:,} queries against as many pictures"):
        results = gallery.search_batch(embeddings=queries, scoring="cosine")
    assert all(matches[0].instance == row["instance"] for matches, row in zip(results, gallery.rows, strict=True))


def cluster(options):
    from sklearn.metrics import adjusted_rand_score

    truth = np.random.default_rng(0).integers(options.rows // 5, size=options.rows)
    classes = unit_vectors(500)
    instances = near(classes[torch.arange(options.rows // 5) % len(classes)], 0.8)
    points = near(instances[truth], 0.4)
    with measured(f"Clustering {options.rows:,} photos"):
        groups = mmcontent.cluster(points)
    print(f"{max(groups) + 1:,} groups for {len(set(truth)):,} instances, ARI {adjusted_rand_score(truth, groups):.3f}")


def main():
    parts = {"search": search, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    torch.manual_seed(0)
    parts[options.part](options)


if __name__ == "__main__":
    main()
