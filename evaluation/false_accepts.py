"""Whether a stated false-accept rate holds on real photos of objects that the threshold has never seen.

    python evaluation/false_accepts.py --catalog grozi/catalog.csv --photos grozi/val.csv [--model M] [--rate 0.1]

Each split puts a random half of the photographed objects into the gallery, and the others are unknown. Use a model
that was trained on none of them.
"""

import argparse
import random
from collections import defaultdict

import numpy as np

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.search.calibration import conformal_threshold
from mmcontent.search.ranking import equal
from mmcontent.search.scoring import Scorer

HALVINGS = 10  # of each split's unknown objects, into those that set the threshold and those that test it


def accepted_shares(pictures, ids, photos, truth, rate, splits):
    """For each kind of calibration examples, the share of unknown photos that was accepted in each trial."""
    truth = np.array(truth)
    shares = defaultdict(list)

    def record(name, tested, examples, objects=()):
        shares[name].append((tested > conformal_threshold(examples, rate, list(objects))).float().mean().item())

    for seed in range(splits):
        objects = sorted(set(truth))
        random.Random(seed).shuffle(objects)
        known, unknown = objects[: len(objects) // 2], objects[len(objects) // 2 :]
        rows = [row for row, instance in enumerate(ids) if instance in known]
        instances = [ids[row] for row in rows]
        scorer = Scorer(None, pictures[rows], instances, "full")
        scores = scorer.best(photos, 1, equal(truth, instances)).scores[:, 0]
        own_scores = scorer.best(pictures[rows], 1, equal(instances, instances)).scores[:, 0]
        is_known = np.isin(truth, known)
        record("the gallery's own pictures", scores[~is_known], own_scores)
        record("photos of known objects", scores[~is_known], scores[is_known], truth[is_known])
        for halving in range(HALVINGS):
            random.Random(halving).shuffle(unknown)
            is_example = np.isin(truth, unknown[::2])
            tested = scores[~is_known & ~is_example]
            record("photos of other unknown objects, with ids", tested, scores[is_example], truth[is_example])
            record("photos of other unknown objects, without ids", tested, scores[is_example])
    return shares


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--catalog", required=True)
    parser.add_argument("--photos", required=True, help="real photos, labelled with the catalogue's ids")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--splits", type=int, default=40)
    options = parser.parse_args(words)
    gallery = mmcontent.Gallery.of(options.catalog, mmcontent.load(options.model, cache=True))
    records = read_records(options.photos)
    photos = gallery.describe([record.picture for record in records], gallery.scorer("full"))
    ids = [row["instance"] for row in gallery.rows]
    truth = [record.instance for record in records]
    for name, shares in accepted_shares(gallery.descriptors, ids, photos, truth, options.rate, options.splits).items():
        print(f"Set on {name}: {100 * np.mean(shares):.1f} ± {100 * np.std(shares):.1f}% accepted")


if __name__ == "__main__":
    main()
