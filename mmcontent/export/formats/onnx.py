"""ONNX: a graph for each tower, from pixels or token ids to unit embeddings, for any batch size."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import onnxscript  # noqa: F401 - torch's exporter needs it, and should not be the one to say so
import torch
from PIL import Image
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.export.base import Exporter, ExportOutput
from mmcontent.export.formats.common import (
    EXAMPLE_TEXTS,
    OPEN_PHOTO,
    half_precision_copy,
    preprocess,
    write_preprocessing,
)
from mmcontent.export.verification import logit_terms
from mmcontent.utils.files import write_json
from mmcontent.utils.logging import silenced

INPUT_NAMES = {"image": "pixel_values", "text": "input_ids"}
LOGITS_FILE = "logits.json"
ERRORS_ONLY = 3  # a severity of ONNX Runtime's log

# For the card's code: by the library whose preprocessing the export carries, what to import and how to get `inputs`.
PREPROCESSING_CODE = {
    ("transformers", "image"): (
        "from transformers import AutoImageProcessor",
        'inputs = AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt").pixel_values',
    ),
    ("transformers", "text"): (
        "from transformers import AutoTokenizer",
        "tokenizer = AutoTokenizer.from_pretrained(folder)\n"
        'inputs = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids',
    ),
    ("open_clip", "image"): (
        "import json\nfrom open_clip.transform import PreprocessCfg, image_transform_v2",
        'settings = json.load(open(f"{folder}/open_clip_config.json"))["preprocess_cfg"]\n'
        "inputs = image_transform_v2(PreprocessCfg(**settings), is_train=False)(photo)[None]",
    ),
    ("open_clip", "text"): ("import open_clip", 'inputs = open_clip.get_tokenizer(f"local-dir:{folder}")(texts)'),
}


class TowerModule(nn.Module):
    """One tower of a library's model, as a function from its input to unit embeddings in fp32."""

    def __init__(self, library_model: Any, tower: str) -> None:
        super().__init__()
        self.library_model = library_model
        self.tower = tower

    def forward(self, values: Tensor) -> Tensor:
        model = self.library_model
        if self.tower == "image":
            values = values.to(next(model.parameters()).dtype)
        if hasattr(model, f"encode_{self.tower}"):  # open_clip
            embeddings = getattr(model, f"encode_{self.tower}")(values)
        else:  # an image-only model is its own tower
            embeddings = getattr(model, f"get_{self.tower}_features", model)(values).pooler_output
        return nn.functional.normalize(embeddings.float(), dim=-1)


class OnnxExporter(Exporter):
    """`image.onnx` and `text.onnx`, with the preprocessing, and the logits' scale and bias in `logits.json`."""

    library = "onnx"
    supports_one_tower = True
    supports_half = True

    def write(self, encoder: Encoder, folder: Path) -> None:
        write_preprocessing(encoder, folder, self.options.towers)
        if encoder.has_text:
            scale, bias = logit_terms(encoder)
            write_json(folder / LOGITS_FILE, {"scale": scale, "bias": bias})
        if self.options.half:
            encoder = half_precision_copy(encoder)
        examples = preprocess(folder, [Image.new("RGB", (64, 64))] * 2, ["a", "a photo"], self.options.towers)
        for tower, example in examples.items():
            with silenced("torch.onnx"), warnings.catch_warnings(action="ignore"):  # the result is verified anyway
                program = torch.onnx.export(
                    TowerModule(encoder.library_model, tower).eval(),
                    (example,),
                    input_names=[INPUT_NAMES[tower]],
                    output_names=["embeddings"],
                    dynamic_shapes=[{0: torch.export.Dim("batch")}],
                    verbose=False,
                )
            assert program is not None
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with the paths of this machine
            program.save(folder / f"{tower}.onnx")

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = ERRORS_ONLY
        inputs = preprocess(folder, images, texts, self.options.towers)
        embeddings = {}
        for tower, values in inputs.items():
            session = onnxruntime.InferenceSession(folder / f"{tower}.onnx", settings, ["CPUExecutionProvider"])
            embeddings[tower] = torch.from_numpy(session.run(None, {INPUT_NAMES[tower]: values.numpy()})[0])
        logits = None
        if len(embeddings) == 2:
            terms = json.loads((folder / LOGITS_FILE).read_bytes())
            logits = terms["scale"] * embeddings["image"] @ embeddings["text"].T + terms["bias"]
        return ExportOutput(embeddings.get("image"), embeddings.get("text"), inputs.get("text"), logits)

    def usage(self, encoder: Encoder) -> str:
        imports = ["from onnxruntime import InferenceSession"]
        folder = json.dumps(self.options.location)
        if self.options.repo:
            imports.append("from huggingface_hub import snapshot_download")
            folder = f"snapshot_download({folder})"
        if "image" in self.options.towers:
            imports.append("from PIL import Image")
        lines = [f"folder = {folder}"]
        for tower in self.options.towers:
            needed, preprocessing = PREPROCESSING_CODE[
                "open_clip" if encoder.library == "open_clip" else "transformers", tower
            ]
            imports.append(needed)
            lines += [
                "",
                OPEN_PHOTO if tower == "image" else EXAMPLE_TEXTS,
                preprocessing,
                f'session = InferenceSession(f"{{folder}}/{tower}.onnx")',
                f'print(session.run(None, {{"{INPUT_NAMES[tower]}": inputs.numpy()}})[0])',
            ]
        return "\n".join([*imports, "", *lines])
