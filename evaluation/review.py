"""What a review buys: accuracy after correcting the least certain photos, beside as many chosen at random.

True labels stand in for the reviewer. A first run trains on the catalogue and identifies the pool. Each further run
starts from it, and trains on the catalogue, the first run's variants and the reviewed photos. Running it again
resumes.

    python evaluation/review.py --catalog grocery/catalog.csv --pool grocery/store_train.csv \\
        --queries grocery/store_val.csv --out runs/review [KEY=VALUE ...]
"""

import argparse
import random
from pathlib import Path

import mmcontent
from mmcontent.cli.console import show_messages
from mmcontent.config.settings import parse_settings
from mmcontent.records.manifest import write_rows
from mmcontent.search.review import review_order
from mmcontent.utils.files import write_json


def parse_arguments(words):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--catalog", required=True)
    parser.add_argument("--pool", required=True, help="labelled photos to review")
    parser.add_argument("--queries", required=True, help="labelled photos to score")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--budgets", nargs="+", type=int, default=[40, 80, 160])
    parser.add_argument("--seeds", type=int, default=1, help="how many random orders to try")
    parser.add_argument("settings", nargs="*", help="recipe keys for every run")
    return parser.parse_args(words)


def reviewed_rows(answers, chosen):
    """The manifest that the review page would save. The pool's own captions and classes would give labels away."""
    rows = []
    for index, answer in enumerate(answers):
        row = {name: answer[name] for name in ("image", "instance", "guess", "score", "accepted")}
        if index in chosen:
            row |= {"instance": answer["given_instance"], "reviewed": "yes"}
        rows.append(row)
    return rows


def accuracies(run, queries, catalog, reviewed=None):
    """Top-1 against the catalogue under two scorings, and with the reviewed photos in the gallery as well."""
    gallery = mmcontent.Gallery.of(catalog, mmcontent.load(run, cache=True))

    def accuracy(scoring):
        answers = mmcontent.identify(queries, gallery, scoring=scoring)
        return sum(answer["guess"] == answer["given_instance"] for answer in answers) / len(answers)

    metrics = {scoring: accuracy(scoring) for scoring in ("cosine", "full")}
    if reviewed:
        gallery.add(reviewed)
    return metrics | {"full, photos in gallery": accuracy("full")}


def main(words=None):
    options = parse_arguments(words)
    show_messages()
    settings = parse_settings(options.settings)
    first = options.out / "first"
    mmcontent.train(settings | {"data": options.catalog, "output": str(first)})
    answers = mmcontent.identify(options.pool, options.catalog, first, cache=True)
    orders = {"margin": review_order(answers)}
    for seed in range(options.seeds):
        orders[f"random-{seed}"] = random.Random(seed).sample(range(len(answers)), len(answers))
    results = [{"order": "none", "reviewed": 0, "corrected": 0} | accuracies(first, options.queries, options.catalog)]
    for budget in options.budgets:
        for order, indices in orders.items():
            chosen = set(indices[:budget])
            name = f"{order}-{budget}"
            manifest = options.out / f"{name}.csv"
            write_rows(manifest, reviewed_rows(answers, chosen))
            run = options.out / name
            data = [options.catalog, str(first / "variants/manifest.csv"), str(manifest)]
            child = {"model": str(first), "data": data, "output": str(run), "variants.per_image": 0}
            mmcontent.train(settings | child)
            corrected = sum(answers[index]["guess"] != answers[index]["given_instance"] for index in chosen)
            row = {"order": order, "reviewed": budget, "corrected": corrected}
            results.append(row | accuracies(run, options.queries, options.catalog, manifest))
            write_json(options.out / "review.json", results)
    print("| " + " | ".join(results[0]) + " |\n" + "|---" * len(results[0]) + "|")
    for row in results:
        cells = [f"{100 * cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row.values()]
        print("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
