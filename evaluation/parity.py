"""Zero-shot predictions beside those of stock transformers, and the time of a second evaluation.

    MMCONTENT_CACHE=EMPTY_FOLDER python evaluation/parity.py DOMAIN_CLASS_FOLDER RUN

RUN is a `tune=head` run, which shares its frozen layers with its base model. Times include loading the model.
"""

import sys
import time
from pathlib import Path

import torch
import transformers
from PIL import Image

import mmcontent
from mmcontent.config.run import Run
from mmcontent.evaluation.zeroshot import ZeroShotTask


@torch.no_grad()
def stock_guesses(name: str, images: list[Path], classes: list[str]) -> list[str]:
    model, processor = transformers.AutoModel.from_pretrained(name), transformers.AutoProcessor.from_pretrained(name)
    texts = processor(text=[f"a photo of a {one}." for one in classes], padding="max_length", return_tensors="pt")
    classifier = torch.nn.functional.normalize(model.get_text_features(**texts).pooler_output, dim=1)
    guesses = []
    for start in range(0, len(images), 8):
        pixels = processor(
            images=[Image.open(path).convert("RGB") for path in images[start : start + 8]], return_tensors="pt"
        )
        guesses += (model.get_image_features(**pixels).pooler_output @ classifier.T).argmax(dim=1).tolist()
    return [classes[guess] for guess in guesses]


def main(data: str, run: str) -> None:
    base, task = Run(Path(run)).recipe().model, ZeroShotTask.read(data)
    theirs = stock_guesses(base, [record.image for record in task.records], list(task.names))
    for model in (base, run):
        started = time.perf_counter()
        mmcontent.evaluate_zeroshot(data, model)
        print(f"{model}: {time.perf_counter() - started:.1f} s")
    ours = task.guesses(mmcontent.load(base))
    print(f"{sum(a == b for a, b in zip(ours, theirs, strict=True))} of {len(ours)} predictions are equal")


if __name__ == "__main__":
    main(*sys.argv[1:])
