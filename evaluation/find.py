"""How well `identify --find` finds a catalogue's objects in scenes, and how fast.

    python evaluation/find.py --catalog signs/catalog.csv --scenes roads/test.csv --out runs/find \\
        --model runs/signs --model google/siglip-base-patch16-224

Each model goes through the commands `identify --find` and `eval boxes`, with their defaults. The time is that of the
whole `identify` command, loading and the review page included. The proposals do not depend on the model, so their
recall is given once.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import torch
from torchvision.ops import box_iou

import mmcontent
from mmcontent.evaluation.boxes import MIN_IOU, BoxTask
from mmcontent.records.images import load_image
from mmcontent.search.finding import MIN_CROPS, Finder
from mmcontent.search.proposals import MAX_BOXES
from mmcontent.utils.files import write_json


def run(*words):
    subprocess.run([sys.executable, "-m", "mmcontent", *map(str, words)], check=True)


def score_model(model, options, folder):
    """The metrics of `eval boxes`, and the seconds that `identify` took for each scene."""
    found, result = folder / "found.csv", folder / "result.json"
    detector = ["--detector", options.detector] if options.detector else []
    start = time.perf_counter()
    run("identify", options.scenes, "--find", "--gallery", options.catalog, "--model", model, "--out", found, *detector)
    seconds = time.perf_counter() - start
    run("eval", "boxes", options.scenes, "--found", found, "--json", result)
    scores = json.loads(result.read_text())
    return scores["metrics"] | {"seconds_per_scene": seconds / scores["scenes"]}


def score_proposals(options):
    """The share of true boxes that one of their scene's best few proposals covers."""
    gallery = mmcontent.Gallery.of(options.catalog, mmcontent.load(options.model[0], cache=True), holds="cosine")
    proposer = Finder(gallery, detector=options.detector).proposer
    ranks = []
    for photo, truth in BoxTask.read(options.scenes).truth.items():
        if truth:
            proposed = torch.tensor([box for box, _ in proposer.propose(load_image(photo))])
            covers = box_iou(torch.tensor([one.box for one in truth]), proposed) >= MIN_IOU
            ranks += [row.index(True) if any(row) else MAX_BOXES for row in covers.tolist()]
    return {f"recall@{best}": sum(rank < best for rank in ranks) / len(ranks) for best in (8, MIN_CROPS, MAX_BOXES)}


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--catalog", required=True)
    parser.add_argument("--scenes", required=True, help="photos with the true boxes of the catalogue's objects")
    parser.add_argument("--model", required=True, action="append", help="repeat it to compare")
    parser.add_argument("--detector")
    parser.add_argument("--out", required=True, type=Path)
    options = parser.parse_args(words)
    models = {model: score_model(model, options, options.out / str(at)) for at, model in enumerate(options.model)}
    results = {"models": models, "proposals": score_proposals(options), "threads": torch.get_num_threads()}
    write_json(options.out / "find.json", results)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
