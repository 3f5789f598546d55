"""A real run in every library that should load it: the lowest cosine to our embeddings, for images and for texts.

python evaluation/ecosystem.py RUN PHOTOS OUT
"""

import sys
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

import mmcontent
from mmcontent.export import formats, onnx
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records


@torch.no_grad()
def main(run: str, data: str, out: str) -> None:
    records = read_records(data)
    records = records[:: max(1, len(records) // 5)]
    images, texts = [load_image(one.image) for one in records], [f"A photo of {one.caption}." for one in records]
    model = mmcontent.load(run)
    ours = model.embed_images(images), model.embed_texts(texts)
    folders = {
        name: mmcontent.export_model(run, Path(out) / name, format=name)
        for name in ("transformers", "open_clip", "onnx")
    }
    sentences = SentenceTransformer(str(folders["transformers"]))
    for name, theirs in {
        "transformers": formats.read_transformers(folders["transformers"], images, texts, None)[1:3],
        "open_clip": formats.read_open_clip(folders["open_clip"], images, texts)[1:3],
        "onnxruntime": onnx.read_onnx(folders["onnx"], images, texts, ["image", "text"])[1:3],
        "sentence-transformers": [sentences.encode(some, convert_to_tensor=True).cpu() for some in (images, texts)],
    }.items():
        print(name, [f"{torch.cosine_similarity(a, b).min():.6f}" for a, b in zip(ours, theirs, strict=True)])


if __name__ == "__main__":
    main(*sys.argv[1:])
