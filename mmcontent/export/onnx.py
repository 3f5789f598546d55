"""ONNX: a graph for each tower, from pixels or token ids to unit embeddings, for any batch size."""

import copy
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import onnxscript  # noqa: F401 - the exporter needs it, and should not be the one to say so
import torch
from PIL import Image
from torch import Tensor, nn

from mmcontent.encoders.encoder import Encoder
from mmcontent.export.formats import Options, Output, read_inputs, write_preprocessing
from mmcontent.utils.files import write_json

INPUTS = {"image": "pixel_values", "text": "input_ids"}
LOGITS = "logits.json"


class Graph(nn.Module):
    def __init__(self, library_model: Any, tower: str) -> None:
        super().__init__()
        self.library_model, self.tower = library_model, tower

    def forward(self, values: Tensor) -> Tensor:
        values = values.to(self.library_model.logit_scale.dtype) if self.tower == "image" else values
        if hasattr(self.library_model, f"encode_{self.tower}"):
            embeddings = getattr(self.library_model, f"encode_{self.tower}")(values)
        else:
            embeddings = getattr(self.library_model, f"get_{self.tower}_features")(values).pooler_output
        return nn.functional.normalize(embeddings.float(), dim=-1)


def write_onnx(encoder: Encoder, folder: Path, options: Options) -> None:
    write_preprocessing(encoder, folder, options)
    library_model = copy.deepcopy(encoder.library_model).half() if options.half else encoder.library_model
    examples = read_inputs(folder, [Image.new("RGB", (64, 64))] * 2, ["a", "a photo"], options.towers)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for tower, example in zip(INPUTS, examples, strict=True):
        if tower in options.towers:
            with warnings.catch_warnings(action="ignore"):
                program = torch.onnx.export(
                    Graph(library_model, tower).eval(),
                    (example,),
                    input_names=[INPUTS[tower]],
                    output_names=["embeddings"],
                    dynamic_shapes=[{0: torch.export.Dim("batch")}],
                    verbose=False,
                )
            assert program is not None
            for node in program.model.graph.all_nodes():
                node.metadata_props.clear()  # stack traces, with the paths of this machine
            program.save(folder / f"{tower}.onnx")
    logits = {name: value.item() for name, value in encoder.logit_parameters().items()}
    write_json(
        folder / LOGITS,
        {"scale": torch.tensor(logits["logit_scale"]).exp().item(), "bias": logits.get("logit_bias", 0)},
    )


def read_onnx(folder: Path, images: Sequence[Image.Image], texts: Sequence[str], towers: Sequence[str]) -> Output:
    onnxruntime.set_default_logger_severity(3)
    inputs, found = dict(zip(INPUTS, read_inputs(folder, images, texts, towers), strict=True)), {}
    for tower in towers:
        session = onnxruntime.InferenceSession(folder / f"{tower}.onnx", providers=["CPUExecutionProvider"])
        found[tower] = torch.from_numpy(session.run(None, {INPUTS[tower]: inputs[tower].numpy()})[0])
    terms = json.loads((folder / LOGITS).read_bytes())
    logits = terms["scale"] * found["image"] @ found["text"].T + terms["bias"] if len(found) == 2 else None
    return Output(inputs["text"] if "text" in towers else None, found.get("image"), found.get("text"), logits)
