"""The first pass over some pictures, from files to embeddings, beside stock transformers at the same batch size.

    python evaluation/first_pass.py [--model ID] [--data DATA] [--images 32] [--batch-size 16] [--rounds 3]

The two sides take turns on each batch. Times are processor seconds for each image, summed over all threads, and the
ratio is the median over the turns. `--precision` and `--onednn` try routes that this processor would not be given.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

import mmcontent
from mmcontent.encoders import kernels
from mmcontent.records.reading import read_records


@torch.inference_mode()
def stock_pass(model: Any, processor: Any, paths: Sequence[Path]) -> Tensor:
    pixels = processor(images=[Image.open(path).convert("RGB") for path in paths], return_tensors="pt")
    output = getattr(model, "get_image_features", model)(**pixels)
    return torch.nn.functional.normalize(output.pooler_output)


def compare(sides: dict[str, Callable[[Sequence[Path]], Tensor]], batches: list[list[Path]]) -> dict[str, Any]:
    for embed in sides.values():
        embed(batches[0][:1])  # reads the weights in
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    cosines = []
    for turn, batch in enumerate(batches):
        embeddings = {}
        for name in sorted(sides, reverse=turn % 2 == 1):
            start = time.process_time()
            embeddings[name] = sides[name](batch)
            seconds[name].append((time.process_time() - start) / len(batch))
        cosines += (embeddings["stock"] * embeddings["ours"]).sum(dim=1).tolist()
    ratios = [stock / ours for stock, ours in zip(seconds["stock"], seconds["ours"], strict=True)]
    return {
        "seconds_per_image": {name: round(statistics.median(values), 4) for name, values in seconds.items()},
        "speed_up": round(statistics.median(ratios), 3),
        "each_turn": [round(ratio, 2) for ratio in ratios],
        "least_cosine": min(cosines),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--data", help="Any data; by default rendered pictures.")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16", "auto"])
    parser.add_argument("--onednn", action=argparse.BooleanOptionalAction, default=kernels.prefers_onednn())
    options = parser.parse_args()
    kernels.prefers_onednn = lambda: options.onednn

    paths = [record.image for record in read_records(options.data or f"world:train:{options.images}")][: options.images]
    batches = [paths[start : start + options.batch_size] for start in range(0, len(paths), options.batch_size)]
    ours = mmcontent.load(options.model, device="cpu", precision=options.precision)
    model = transformers.AutoModel.from_pretrained(options.model, dtype=torch.float32).eval()
    sides = {
        "stock": partial(stock_pass, model, transformers.AutoImageProcessor.from_pretrained(options.model)),
        "ours": partial(ours.embed_images, batch_size=options.batch_size, progress=False),
    }
    machine = {"processor": torch.cpu.get_capabilities()["cpu_name"], "threads": torch.get_num_threads()}
    print(json.dumps(vars(options) | machine | compare(sides, batches * options.rounds), indent=2))


if __name__ == "__main__":
    main()
