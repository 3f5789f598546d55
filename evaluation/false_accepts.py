"""Whether a stated false-accept rate holds on real photos of objects that the threshold has never seen.

    python evaluation/false_accepts.py --catalog grozi/catalog.csv --photos grozi/val.csv [--model M]

Each trial removes a random half of the catalogue, whose photos are then unknown. Each unknown object is tested with a
threshold that was set without it. Use a model that was trained on none of the objects.
"""

import argparse
import random
from collections import defaultdict

import numpy as np

import mmcontent
from mmcontent.records.reading import read_records
from mmcontent.search.calibration import conformal_threshold
from mmcontent.search.scoring import Scorer, equal

RATES = (0.05, 0.1)


def trial(pictures, ids, photos, truth, seed):
    """For each rate and kind of examples, the shares of unknown photos and of rightly named ones that are accepted."""
    rng = random.Random(seed)
    known = set()
    for objects in (sorted(set(truth)), sorted(set(ids) - set(truth))):  # with photos, and without
        known.update(rng.sample(objects, len(objects) // 2))
    rows = [row for row, instance in enumerate(ids) if instance in known]
    instances = [ids[row] for row in rows]
    scorer = Scorer(pictures[rows], instances, "full")
    best = scorer.best(photos, 1)
    right_scores = best.scores[np.array(instances)[best.pictures[:, 0]] == truth, 0]
    as_unknown = scorer.best(photos, 1, equal(truth, instances)).scores[:, 0]
    own = scorer.best(pictures[rows], 1, equal(instances, instances)).scores[:, 0]
    is_known = np.isin(truth, list(known))

    shares = defaultdict(lambda: np.zeros(2))
    for tested in set(truth) - known:
        others = ~is_known & (truth != tested)
        kinds = {
            "other unknown objects, with ids": (as_unknown[others], truth[others].tolist()),
            "other unknown objects, without ids": (as_unknown[others], ()),
            "known objects": (as_unknown[is_known], truth[is_known].tolist()),
            "the gallery's own pictures": (own, ()),
        }
        for rate in RATES:
            for kind, (scores, objects) in kinds.items():
                threshold = conformal_threshold(scores, rate, objects)
                shares[rate, kind] += (
                    (as_unknown[truth == tested] > threshold).sum().item() / (~is_known).sum(),
                    (right_scores > threshold).sum().item() / is_known.sum() / len(set(truth) - known),
                )
    return shares


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--catalog", required=True)
    parser.add_argument("--photos", required=True, help="real photos of 40 or more of the catalogue's objects")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args(words)
    gallery = mmcontent.Gallery.of(options.catalog, mmcontent.load(options.model, cache=True))
    records = read_records(options.photos)
    photos = gallery.describe([record.picture for record in records], gallery.scorer("full"))
    ids = [row["instance"] for row in gallery.rows]
    truth = np.array([record.instance for record in records])
    trials = [trial(gallery.descriptors, ids, photos, truth, seed) for seed in range(options.trials)]
    for rate, kind in trials[0]:
        unknown, known = 100 * np.mean([shares[rate, kind] for shares in trials], axis=0)
        print(f"{rate:.0%}, set on {kind}: accepts {unknown:.1f}% of unknown photos; {known:.1f}% of known are right")


if __name__ == "__main__":
    main()
