"""Processor time and peak memory of large galleries, on random embeddings. Run each part in a process of its own.

python evaluation/gallery_scale.py search  [--rows 100000]
python evaluation/gallery_scale.py add     [--rows 100000] [--holds cosine|full] [--model M]
python evaluation/gallery_scale.py cluster [--rows 200000]
"""

import argparse
import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

import mmcontent
from mmcontent.search.descriptors import REGIONS
from mmcontent.search.scoring import Descriptors
from mmcontent.search.storage import write_gallery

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


def add(options):
    model = mmcontent.load(options.model)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "new").mkdir()
        Image.effect_noise((640, 480), 64).convert("RGB").save(folder / "new/picture.jpg")
        (folder / "new/picture.txt").write_text("a new product")
        embedding, tokens = model.embed_with_patches(folder / "new/picture.jpg")
        parts = {"embeddings": unit_vectors(options.rows, embedding.shape[1])}
        if options.holds == "full":
            parts["patches"] = torch.randint(1, 256, (options.rows, REGIONS, tokens.shape[2] // 8), dtype=torch.uint8)
            parts["captions"] = parts["embeddings"].half()
        with measured("Hashing the model, once after loading"):
            metadata = {"identity": model.identity, "holds": options.holds}
        path = folder / "gallery.parquet"
        write_gallery(path, make_rows(options.rows, folder), Descriptors(**parts), metadata)
        del parts
        print(f"{options.rows:,} pictures, {path.stat().st_size / 1e6:.0f} MB")
        with measured("Open, add and save"):
            with measured("  open"):
                gallery = mmcontent.Gallery.open(path, model)
            with measured("  add"):
                assert gallery.add(folder / "new") == 1
            with measured("  save"):
                gallery.save(path)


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
    parts = {"search": search, "add": add, "cluster": cluster}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--holds", choices=["cosine", "full"], default="cosine")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    options = parser.parse_args()
    torch.manual_seed(0)
    parts[options.part](options)


if __name__ == "__main__":
    main()
