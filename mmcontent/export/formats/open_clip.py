"""A folder that open_clip loads as `local-dir:PATH`, with its preprocessing and tokenizer."""

import json
from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
from PIL import Image

from mmcontent.encoders.encoder import Encoder
from mmcontent.export.base import Exporter, ExportOutput
from mmcontent.export.formats.common import EXAMPLE_TEXTS, OPEN_CLIP_CONFIG, OPEN_PHOTO, half_precision_copy
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json

USAGE = """\
import open_clip
from PIL import Image

name = {name}
model, preprocess = open_clip.create_model_from_pretrained(name)
{photo}
{texts}
image_embeddings = model.eval().encode_image(preprocess(photo)[None], normalize=True)
text_embeddings = model.encode_text(open_clip.get_tokenizer(name)(texts), normalize=True)
print(image_embeddings @ text_embeddings.T)"""


class OpenClipExporter(Exporter):
    """Both towers, since open_clip has no form for one."""

    library = "open_clip"
    converts_to = "open_clip"
    supports_half = True
    supports_style_heads = True

    def check(self, encoder: Encoder) -> None:
        if not encoder.has_text:
            raise UserError(
                f"{self.options.source} has no text tower, which open_clip needs. Use the format transformers or onnx."
            )

    def write(self, encoder: Encoder, folder: Path) -> None:
        (half_precision_copy(encoder) if self.options.half else encoder).save_stock(folder)
        config = json.loads((folder / OPEN_CLIP_CONFIG).read_bytes())
        text_config = config["model_cfg"]["text_cfg"]
        if self.options.repo and text_config.get("hf_tokenizer_name"):
            text_config["hf_tokenizer_name"] = self.options.repo  # from the hub, it seeks the tokenizer by this name
            write_json(folder / OPEN_CLIP_CONFIG, config)

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}", require_pretrained=True)
        token_ids = open_clip.get_tokenizer(f"local-dir:{folder}")(list(texts))
        pixels = torch.stack([transform(image) for image in images])
        image_embeddings, text_embeddings, scale, *bias = model.eval()(pixels, token_ids)
        logits = scale * image_embeddings @ text_embeddings.T + sum(bias)
        return ExportOutput(image_embeddings, text_embeddings, token_ids, logits)

    def usage(self, encoder: Encoder) -> str:
        scheme = "hf-hub" if self.options.repo else "local-dir"
        return USAGE.format(name=json.dumps(f"{scheme}:{self.options.location}"), photo=OPEN_PHOTO, texts=EXAMPLE_TEXTS)
