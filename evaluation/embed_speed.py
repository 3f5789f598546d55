"""`embed` beside open_clip, sentence-transformers and ONNX Runtime: speed and accuracy, from files to embeddings.

    python evaluation/embed_speed.py QUERIES GALLERY OUT [--model M] [--images N] [--rounds 3] [--compile] [--only TEXT]

Every library gets the same weights, exported to OUT, and runs on as many CPU threads as torch: once as its
documentation shows, and then tuned. All decode with `load_image`, so that they agree on transparency and orientation.
The contestants take turns on the first `--timed` images, after one pass that is not timed, and each one's fastest
round counts. Accuracy is top-1 of the queries against the gallery by cosine, and the least cosine to mmcontent in
fp32. Results are printed, and written to OUT/embed_speed.json.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import open_clip
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic
from sentence_transformers import SentenceTransformer
from torch import Tensor
from torch.nn.functional import normalize

import mmcontent
from mmcontent.records.images import load_image
from mmcontent.records.reading import read_records
from mmcontent.utils import devices

Embed = Callable[[Sequence[Path]], Tensor]
Contestants = Iterator[tuple[str, Callable[[], Embed]]]  # each is built only if it is asked for

DEFAULT_BATCH = 32  # sentence-transformers' default; the other two have none
TUNED_BATCH = 4  # small enough for a batch's activations to stay in the processor's cache
HAS_BF16 = devices.choose_precision(torch.device("cpu")) == "bf16"


def batched(run: Callable[[Any], Tensor], decode: Callable[[Sequence[Path]], Any], tuned: bool) -> Embed:
    """A tuned contestant decodes on another thread while the model runs."""
    size = TUNED_BATCH if tuned else DEFAULT_BATCH

    def embed(paths: Sequence[Path]) -> Tensor:
        batches = [paths[start : start + size] for start in range(0, len(paths), size)]
        with ThreadPoolExecutor(1) as pool, torch.no_grad():
            return torch.cat([run(batch).float() for batch in (pool.map if tuned else map)(decode, batches)])

    return embed


def with_mmcontent(name: str) -> Contestants:
    def build(precision: str) -> Embed:
        return partial(mmcontent.load(name, device="cpu", precision=precision).embed_images, progress=False)

    yield "mmcontent, fp32" + ("" if HAS_BF16 else " (default)"), partial(build, "fp32")
    if HAS_BF16:
        yield "mmcontent, bf16 (default)", partial(build, "bf16")
    if torch.cpu.get_capabilities().get("avx512_vnni"):
        yield "mmcontent, int8", partial(build, "int8")


def with_open_clip(folder: Callable[[], Path], compiles: bool) -> Contestants:
    def build(tuned: bool, compiled: bool = False) -> Embed:
        model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder()}")
        dtype = torch.bfloat16 if tuned and HAS_BF16 else torch.float32
        visual = model.visual.eval().requires_grad_(False).to(dtype)
        run = torch.compile(visual, options={"freezing": True}) if compiled else visual
        return batched(run, lambda paths: torch.stack([transform(load_image(path)) for path in paths]).to(dtype), tuned)

    yield "open_clip, default", partial(build, False)
    yield "open_clip, tuned", partial(build, True)
    if compiles:
        yield "open_clip, tuned and compiled", partial(build, True, True)


def with_sentence_transformers(folder: Callable[[], Path]) -> Contestants:
    def build(tuned: bool) -> Embed:
        options = {"dtype": torch.bfloat16} if tuned and HAS_BF16 else {}
        model = SentenceTransformer(str(folder()), device="cpu", model_kwargs=options)
        run = partial(model.encode, convert_to_tensor=True, show_progress_bar=False)
        return batched(run, lambda paths: list(map(load_image, paths)), tuned)

    yield "sentence-transformers, default", partial(build, False)
    yield "sentence-transformers, tuned", partial(build, True)


def with_onnxruntime(folder: Callable[[], Path], out: Path) -> Contestants:
    def build(tuned: bool, int8: bool = False) -> Embed:
        file = quantized(folder() / "image.onnx", out / "int8.onnx") if int8 else folder() / "image.onnx"
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next in turn
        options.intra_op_num_threads = torch.get_num_threads()
        if tuned:
            options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        processor = transformers.AutoImageProcessor.from_pretrained(folder())
        return batched(
            lambda pixels: torch.from_numpy(session.run(None, {"pixel_values": pixels.numpy()})[0]),
            lambda paths: processor(list(map(load_image, paths)), return_tensors="pt").pixel_values,
            tuned,
        )

    yield "onnxruntime, default", partial(build, False)
    yield "onnxruntime, tuned", partial(build, True)
    yield "onnxruntime, tuned, int8", partial(build, True, True)


def quantized(source: Path, target: Path) -> Path:
    """Dynamic int8, with 7-bit weights on a processor without VNNI, where 8 bits overflow."""
    if not target.exists():
        proto = onnx.load(source)
        del proto.graph.value_info[:]
        narrow = not torch.cpu.get_capabilities().get("avx512_vnni")
        quantize_dynamic(proto, target, ["MatMul"], per_channel=True, reduce_range=narrow, weight_type=QuantType.QInt8)
    return target


def exported(model: str, out: Path, kind: str) -> Path:
    if not (out / kind / "README.md").exists():
        mmcontent.export_model(model, out / kind, format=kind, tower="image" if kind == "onnx" else None)
    return out / kind


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("queries")
    parser.add_argument("gallery")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="google/siglip-base-patch16-224", help="A CLIP or SigLIP of transformers.")
    parser.add_argument("--images", type=int, help="Use about this many: half queries, half their gallery pictures.")
    parser.add_argument("--timed", type=int, default=32, help="Images in each timed round.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compile", action="store_true", help="Also try torch.compile, which needs a C++ compiler.")
    parser.add_argument("--only", action="append", help="Run only the contestants whose name has this text.")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    queries, gallery = read_records(options.queries), read_records(options.gallery)
    if options.images:
        count = max(1, options.images // 2)
        queries = queries[:: max(1, len(queries) // count)][:count]
        wanted = {query.instance for query in queries}
        gallery = list({one.instance: one for one in gallery if one.instance in wanted}.values())
    paths = [record.image for record in (*queries, *gallery)]
    timed = paths[: options.timed]

    folder = partial(exported, options.model, options.out)
    offered = [
        *with_mmcontent(options.model),
        *with_open_clip(partial(folder, "open_clip"), options.compile),
        *with_sentence_transformers(partial(folder, "transformers")),
        *with_onnxruntime(partial(folder, "onnx"), options.out),
    ]
    chosen = [one for one in offered[1:] if any(text in one[0] for text in options.only or [""])]
    contestants = {name: build() for name, build in [offered[0], *chosen]}

    results: dict[str, dict[str, float]] = {}
    reference = None
    for name, embed in contestants.items():  # this pass also warms each up
        embeddings = normalize(embed(paths))
        reference = embeddings if reference is None else reference
        nearest = (embeddings[: len(queries)] @ embeddings[len(queries) :].T).argmax(dim=1).tolist()
        hits = [query.instance == gallery[index].instance for query, index in zip(queries, nearest, strict=True)]
        cosine = (embeddings * reference).sum(dim=1).min().item()
        results[name] = {"images_per_second": 0.0, "top1": sum(hits) / len(hits), "least_cosine": cosine}
        print(f"{name}: a least cosine of {cosine:.5f}", flush=True)
    for name, embed in [*contestants.items()] * options.rounds:
        started = time.perf_counter()
        embed(timed)
        rate = len(timed) / (time.perf_counter() - started)
        print(f"{name}: {rate:.2f} images a second", flush=True)
        results[name]["images_per_second"] = max(rate, results[name]["images_per_second"])

    machine = {"processor": torch.cpu.get_capabilities()["cpu_name"], "threads": torch.get_num_threads()}
    setting = {"model": options.model, **machine, "bf16": HAS_BF16, "queries": len(queries), "gallery": len(gallery)}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "embed_speed.json").write_text(json.dumps(setting | {"results": results}, indent=2))
    print(setting, "\n\n| Contestant | Images a second | Top-1 | Least cosine |\n|---|---|---|---|")
    for name, one in results.items():
        print(f"| {name} | {one['images_per_second']:.2f} | {100 * one['top1']:.1f} | {one['least_cosine']:.5f} |")


if __name__ == "__main__":
    main()
