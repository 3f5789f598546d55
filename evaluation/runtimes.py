"""Other ways to run the image tower on a CPU: their speed, and the accuracy of those that are fast enough to matter.

pip install openvino
python evaluation/runtimes.py QUERIES GALLERY OUT [--model M]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import openvino
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor

import mmcontent
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.export.formats.onnx import TowerModule
from mmcontent.records.images import load_image

Runtime = Callable[[Tensor], Tensor]

BATCH, ROUNDS, WORTHWHILE = 4, 3, 1.4


def runtimes(model: mmcontent.Model, file: Path) -> dict[str, Runtime]:
    graph = TowerModule(model.encoder.library_model, "image")

    def session(path: Path) -> Runtime:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next in turn
        loaded = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda pixels: torch.from_numpy(loaded.run(None, {"pixel_values": pixels.numpy()})[0])

    def int8(name: str, spared: int = 0) -> Runtime:
        """7-bit weights, since 8 overflow on a CPU without VNNI. Layers with `spared` inputs stay in fp32."""
        proto = onnx.load(file)
        del proto.graph.value_info[:]
        inputs = {weight.name: weight.dims[0] for weight in proto.graph.initializer if len(weight.dims) == 2}
        layers = [one for one in proto.graph.node if one.op_type == "MatMul" and one.input[1] in inputs]
        chosen = [one.name for one in layers if inputs[one.input[1]] != spared]
        settings = {"per_channel": True, "reduce_range": True, "weight_type": QuantType.QInt8}
        quantize_dynamic(proto, file.with_stem(name), ["MatMul"], nodes_to_quantize=chosen, **settings)
        return session(file.with_stem(name))

    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = {
        "torch": graph,
        "ONNX Runtime": session(file),
        "OpenVINO": lambda pixels: torch.from_numpy(compiled(pixels.numpy())[0]),
        "int8": int8("int8"),
        "int8 but for the MLPs' outputs": int8(
            "mixed", model.encoder.library_model.config.vision_config.intermediate_size
        ),
    }
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        found["bf16"] = torch.autocast("cpu", torch.bfloat16)(graph.forward)
    return found


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("queries", "gallery", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    given = parser.parse_args()
    model, task = mmcontent.load(given.model, device="cpu"), IdentityTask.read(given.queries, given.gallery)
    if not (file := given.out / "onnx/image.onnx").exists():
        mmcontent.export_model(given.model, file.parent, format="onnx", tower="image")
    paths = [record.image for record in (*task.queries, *task.gallery)]
    pixels = torch.stack([model.encoder.image.prepare(load_image(path)) for path in paths])
    found, seconds = runtimes(model, file), {}
    for name, run in [*found.items()] * ROUNDS:
        started = time.perf_counter()
        run(pixels[:BATCH])
        seconds[name] = min(seconds.get(name, 1e9), time.perf_counter() - started)
    exact = model.embed_images(paths)
    for name, run in found.items():
        gain = seconds["torch"] / seconds[name]
        print(f"{name}: {BATCH / seconds[name]:.2f} images a second, {gain:.2f} times", flush=True)
        if name == "torch" or gain >= WORTHWHILE:
            points = exact if name == "torch" else torch.cat([run(some) for some in pixels.split(BATCH)])
            queries, gallery = points.split([len(task.queries), len(task.gallery)])
            pictures = (task.rank(queries, gallery).first_match == 0).double().mean()
            cosine = (points * exact).sum(dim=1).mean()
            print(f"  top-1 {pictures:.1%}; mean cosine {cosine:.4f}")


if __name__ == "__main__":
    main()
