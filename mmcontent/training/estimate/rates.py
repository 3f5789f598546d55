"""A short measurement of this machine with a run's own model and pictures. It changes no weight and no generator."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import psutil
import torch
from PIL import Image
from torch import Tensor

from mmcontent.config.schema import Recipe
from mmcontent.encoders.cache import Activations
from mmcontent.encoders.model import Model
from mmcontent.encoders.model_files import find_file
from mmcontent.losses.instance import InstanceLoss
from mmcontent.records.scan import DatasetScan
from mmcontent.training.estimate.costs import Rates, TowerRates
from mmcontent.training.estimate.timing import host_speed, seconds_of, seconds_per_item
from mmcontent.training.loader import worker_count
from mmcontent.utils import distributed
from mmcontent.utils.devices import DTYPES, tf32
from mmcontent.utils.errors import UserError
from mmcontent.utils.threads import threaded
from mmcontent.variants.engines.registry import ENGINES
from mmcontent.variants.maker import VariantMaker
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import look_of, source_rows
from mmcontent.variants.store import GeneratedImage, encode

SAMPLED_SOURCES = 8
MAX_SAMPLED_VARIANTS = 48
SAMPLED_SHARE = 1 / 16  # of the variants, at most, so that measuring never costs much of a small run
MAX_LOSS_ROWS = 1024
EXAMPLE_TEXT = "a photo of a blue enamel mug on a kitchen table, in warm light"
MASK_FLOPS = 190e9  # the default detector and segmenter, as matrix products that take as long
MASK_HOST_SECONDS = 0.2
GATE_TOKENS = 65
GATE_CELLS = 16
DEFAULT_GATE_SHAPE = (12, 384)  # blocks and width
OPTIMIZER_TRAFFIC = 12  # times that clipping and AdamW read or write the size of each trained weight
TRAINING_COPIES = 8  # of each trained weight: the student, its gradient, two moments, a checkpoint, and the result


class Painting(NamedTuple):
    """What a sample of variants showed. `images` are their files' contents."""

    look: float = 0.0
    paint: float = 0.0
    gated_share: float = 0.0
    images: Sequence[bytes] = ()


def measure_painting(scan: DatasetScan, settings: VariantSettings, variants: int) -> Painting:
    """Paint a few variants of a few sources, with the engines that are cheap."""
    cheap = [name for name in settings.engines if ENGINES.get(name).is_cheap] or ["compose"]
    count = max(2, min(MAX_SAMPLED_VARIANTS, round(SAMPLED_SHARE * variants)))
    sources = [rows[0] for rows in spread(source_rows(scan.records), min(count, SAMPLED_SOURCES))]
    if not sources:
        return Painting()
    sampled = replace(
        settings.with_variants(engine=cheap, per_image=0), masks=settings.masks.model_copy(update={"auto": False})
    )
    with distributed.alone(), closing(VariantMaker(replace(scan, records=sources), sampled)) as maker:
        engine = ENGINES.get(cheap[0])(maker.sources, sampled)
        specs = [engine.plan(index % len(sources), index, index, engine.modes(sampled)[0]) for index in range(count)]
        engine.paint_one(specs[0])  # first calls are slow, so nothing is timed before this
        look = seconds_of(lambda: list(threaded(look_of, sources))) / len(sources)
        images: list[bytes] = []
        outcomes = (outcome for _, outcome in engine.paint_all(specs) if isinstance(outcome, GeneratedImage))
        paint = seconds_of(lambda: images.extend(encode("variant.jpg", image.pixels) for image in outcomes)) / count
    return Painting(look, paint, sum(map(engine.is_gated, specs)) / count, images)


def measure_rates(recipe: Recipe, base: Model, images: Sequence[Any], painting: Painting, micro_batch: int) -> Rates:
    """`images` are like those that the run will encode, and `micro_batch` is the most in one pass of a step."""
    device = base.encoder.image.device
    share = -(-(recipe.train.batch_size or 1) // distributed.world_size())
    most = min(share, micro_batch)
    precision = recipe.train.precision
    with tf32(device), torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32"):
        keep = 1 - (recipe.train.patch_dropout or 0)
        image, kept_bytes = _measure_tower(base.images, images or [Image.new("RGB", (256, 256))], most, keep)
        text, text_bytes = _measure_tower(base.texts, [EXAMPLE_TEXT], most) if base.has_text else (TowerRates(), 0)
        flops = _matmul_flops(device) if recipe.gate.enabled or recipe.masks.auto else float("inf")
    trained_bytes = sum(weight.nbytes for weight in base.encoder.trained_parameters().values())
    blocks, width = _gate_shape(recipe.gate.model) if recipe.gate.enabled else (0, 0)
    on_cpu = device.type == "cpu"
    speed = host_speed()
    return Rates(
        image=image,
        text=text,
        host_speed=speed,
        look=painting.look,
        paint=painting.paint,
        mask=MASK_FLOPS / flops + MASK_HOST_SECONDS / speed,
        gate=24 * blocks * width**2 * GATE_TOKENS / flops,
        step=_loss_seconds(recipe, device) + OPTIMIZER_TRAFFIC * trained_bytes / _bytes_per_second(device),
        overlap=0 if on_cpu else max(1, worker_count(recipe.train, device)),
        variant_bytes=sum(map(len, painting.images)) // max(1, len(painting.images)),
        gate_row_bytes=2 * GATE_CELLS * width + 4096,
        model_bytes=sum(weight.nbytes for weight in base.encoder.parameters()),
        trained_bytes=trained_bytes,
        memory_bytes=psutil.Process().memory_info().rss,
        training_bytes=TRAINING_COPIES * trained_bytes + most * (kept_bytes + text_bytes)
        if on_cpu
        else 4 * trained_bytes,
    )


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count` items, evenly spaced."""
    return list(items[:: max(1, len(items) // count)][:count])


def _measure_tower(
    activations: Activations, items: Sequence[Any], most: int, keep: float = 1.0
) -> tuple[TowerRates, int]:
    """The tower's rates, and the bytes that a backward pass keeps for each item. Nothing is cached."""
    tower = activations.tower
    inputs = [activations.reader.prepare(items[0])]
    load = seconds_of(lambda: inputs.extend(map(activations.reader.prepare, items))) / len(items)
    rows: list[Tensor] = []

    def run_frozen(count: int) -> None:
        rows[:] = tower.run_frozen([inputs[index % len(inputs)] for index in range(count)])
        rows[0].cpu()  # waits for the device

    frozen = seconds_per_item(run_frozen, min(most, activations.batch_size))
    row = rows[0].half() if tower.frozen else rows[0]

    @torch.no_grad()
    def forward(count: int) -> None:
        tower.run_trained(tower.collate([row] * count)).cpu()

    weights = [weight for weight in tower.parameters() if weight.requires_grad]
    patches = torch.arange(max(1, round(keep * tower.patches))) if keep < 1 and tower.patches else None
    saved: dict[int, int] = {}
    kept_bytes = 0

    def note(values: Tensor) -> Tensor:
        saved[values.untyped_storage().data_ptr()] = values.untyped_storage().nbytes()
        return values.detach()

    def train(count: int) -> None:
        nonlocal kept_bytes
        saved.clear()
        features = tower.collate([row] * count, None if patches is None else patches.expand(count, -1))
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda values: values):
            total = tower.run_trained(features).sum()
        torch.autograd.grad(total, weights, allow_unused=True)
        total.item()
        of_weights = {weight.untyped_storage().data_ptr() for weight in tower.parameters()}
        kept_bytes = sum(size for place, size in saved.items() if place not in of_weights) // count

    forward_seconds = seconds_per_item(forward, most)
    train_seconds = seconds_per_item(train, most) if weights else forward_seconds
    row_bytes = row.nbytes if activations.folder else 0
    return TowerRates(load, frozen if tower.frozen else 0.0, forward_seconds, train_seconds, row_bytes), kept_bytes


def _loss_seconds(recipe: Recipe, device: torch.device) -> float:
    """The contrastive terms, which grow with the square of the batch, and of which each process scores its rows."""
    batch_size = recipe.train.batch_size or 2
    rows = min(batch_size, MAX_LOSS_ROWS)
    embeddings = torch.randn(rows, 256, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    loss = InstanceLoss().to(device)
    with distributed.alone(), torch.enable_grad():
        seconds = seconds_of(lambda: loss(embeddings, torch.arange(rows) // 2, embeddings).total.backward())
    return seconds * (batch_size / rows) ** 2 / distributed.world_size()


def _matmul_flops(device: torch.device) -> float:
    side = 512 if device.type == "cpu" else 4096
    matrix = torch.ones(side, side, device=device)
    with torch.autocast(device.type, enabled=False):
        return 2 * side**3 / min(seconds_of(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(3))


def _bytes_per_second(device: torch.device) -> float:
    values = torch.ones(2**21 if device.type == "cpu" else 2**26, device=device)
    return 2 * values.nbytes / min(seconds_of(lambda: values.add_(1)[0].item()) for _ in range(2))


def _gate_shape(model: str) -> tuple[int, int]:
    """The gate's own loader reports a model that cannot be read."""
    with suppress(OSError, ValueError, KeyError, UserError):
        if path := find_file(model, "config.json"):
            config = json.loads(path.read_bytes())
            return int(config["num_hidden_layers"]), int(config["hidden_size"])
    return DEFAULT_GATE_SHAPE
