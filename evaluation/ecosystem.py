"""A real run in every library that should load it: the lowest cosine to our embeddings, for images and for texts.

python evaluation/ecosystem.py RUN PHOTOS OUT
"""

import sys
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

import mmcontent
from mmcontent.export.base import EXPORTERS, ExportOptions
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records

SAMPLES = 5


@torch.no_grad()
def main(run: str, data: str, out: str) -> None:
    records = read_records(data)
    records = records[:: max(1, len(records) // SAMPLES)]
    images = [load_image(record.image) for record in records]
    texts = [f"A photo of {record.caption}." for record in records]
    model = mmcontent.load(run)
    expected = [model.embed_images(images), model.embed_texts(texts)]

    def report(library: str, found: list[torch.Tensor]) -> None:
        cosines = [torch.cosine_similarity(ours, theirs).min() for ours, theirs in zip(expected, found, strict=True)]
        print(library, *(f"{cosine:.6f}" for cosine in cosines))

    for name in ("transformers", "open_clip", "onnx"):
        folder = mmcontent.export_model(run, Path(out) / name, format=name)
        output = EXPORTERS.get(name)(ExportOptions(run)).read(folder, images, texts)
        report(name, [output.image_embeddings, output.text_embeddings])
    sentences = SentenceTransformer(str(Path(out) / "transformers"), device="cpu")
    report("sentence-transformers", [sentences.encode(items, convert_to_tensor=True) for items in (images, texts)])


if __name__ == "__main__":
    main(*sys.argv[1:])
