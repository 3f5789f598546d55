"""What the stock libraries make of some awkward inputs."""

from functools import cache

import open_clip
import torch
import transformers

from mmcontent.encoders.tiny import tiny_folder
from support.helpers import noise_image

IMAGES = [noise_image(0), noise_image(1, (64, 40))]
TEXTS = ["A Red mug, café!", "fish", "a very long caption " * 40]


@cache
@torch.no_grad()
def stock_embeddings(name):
    if name.startswith("open_clip:"):
        name = name.removeprefix("open_clip:")
        model, _, transform = open_clip.create_model_and_transforms(name, require_pretrained=True)
        pixels, ids = torch.stack([transform(image) for image in IMAGES]), open_clip.get_tokenizer(name)(TEXTS)
        return model.eval().encode_image(pixels, normalize=True), model.encode_text(ids, normalize=True)
    folder = tiny_folder(name[5:]) if name.startswith("tiny:") else name
    model, processor = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    length = model.config.text_config.max_position_embeddings
    texts = [text.lower() for text in TEXTS]
    ids = processor.tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    output = model(ids["input_ids"], **processor.image_processor(IMAGES, return_tensors="pt"))
    return output.image_embeds, output.text_embeds
