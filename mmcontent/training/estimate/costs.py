"""The cost of a run, from how much of each kind of work it has and what one unit of each takes. It needs no torch."""

import math
from dataclasses import dataclass, field

BLOCK = 4096  # the least that a file takes of a disk
ROWS_IN_MEMORY = 2**30  # bytes of activations that each tower also keeps in memory
GATE_TRIALS = 256  # composites that calibrate the gate
CHECKPOINTS_KEPT = 2
ADAM_COPIES = 3  # of each trained weight in a checkpoint: itself and two moments

# Bookkeeping that no short measurement covers, in seconds on the machine where `Rates.host_speed` is 1.
SECONDS_PER_SOURCE = 0.003
SECONDS_PER_VARIANT = 0.002
SECONDS_PER_GATE_VIEW = 0.007
SECONDS_PER_ROW_WRITTEN = 0.0003
SECONDS_PER_ROW_READ = 0.0001
SECONDS_PER_STEP = 0.01
SECONDS_PER_EXAMPLE = 0.0002
SECONDS_FOR_REPORT = 4.0
SECONDS_FOR_GATE_MODEL = 2.0
SECONDS_PER_EXPORTED_GB = 15.0

BYTES_PER_RECORD_ON_DISK = 500  # in manifests and verdicts
BYTES_PER_RECORD_IN_MEMORY = 6000
REPORT_BYTES = 2e6
WORKING_BYTES = 3e8  # of memory, for the libraries that load later and a batch of images
MASK_MODEL_BYTES = 2e9


@dataclass(frozen=True)
class Workload:
    """What a run still has to do. Counts are over all processes.

    Attributes:
        sources: Real images.
        views: Real images and variants.
        masks: Images whose masks models must find.
        variants: Variants to paint, those for validation included.
        gated: How many of them the gate judges.
        storage: Where they are kept: "files", "shards" or "none".
        images: Images to pass through the frozen layers once, into the cache or for validation.
        texts: The same for texts.
        cached_images: All images whose activations the run reads from the cache.
        is_cached: Whether steps read images' activations from the cache. If not, each step computes them.
        steps: Steps to take.
        batch_size: Images in a step.
        text_share: Texts in a step, for each image.
        passes: Forward passes through the trained layers in a step, besides the one with gradients.
        scored_images: Images through the trained layers outside the steps, counted each time.
        scored_texts: The same for texts.
        checkpoints: How many are written.
    """

    sources: int
    views: int
    masks: int
    variants: int
    gated: int
    storage: str
    images: int
    texts: int
    cached_images: int
    is_cached: bool
    steps: int
    batch_size: int
    text_share: float
    passes: int
    scored_images: int
    scored_texts: int
    checkpoints: int = 1
    exports: bool = False
    processes: int = 1


@dataclass(frozen=True)
class TowerRates:
    """What one image or text costs in a tower. Times are in seconds."""

    load: float = 0.0  # decoding and resizing, or tokenizing
    frozen: float = 0.0
    forward: float = 0.0  # through the trained layers, with all patches
    train: float = 0.0  # forward and backward, with the patches that training keeps
    row_bytes: int = 0  # in the cache


@dataclass(frozen=True)
class Rates:
    """What one unit of each kind of work costs in one process. Times are in seconds.

    Attributes:
        host_speed: Of plain Python, relative to the machine on which the constants above were taken.
        look: Reading a source image and finding its object.
        paint: Painting and compressing a variant.
        mask: Finding a mask with models.
        gate: The gate's model, for one view.
        step: The loss and the optimizer, for one step.
        overlap: How many images load while the model works on one. 0 where both share a CPU.
        memory_bytes: What the process holds already.
        training_bytes: What training adds to that.
    """

    image: TowerRates
    text: TowerRates
    host_speed: float = 1.0
    look: float = 0.0
    paint: float = 0.0
    mask: float = 0.0
    gate: float = 0.0
    step: float = 0.0
    overlap: int = 0
    variant_bytes: int = 0
    gate_row_bytes: int = 0
    model_bytes: int = 0
    trained_bytes: int = 0
    memory_bytes: int = 0
    training_bytes: int = 0


@dataclass(frozen=True)
class Estimate:
    """What a run will need. `memory_bytes` is for each process, on the host. `omitted` names uncounted work."""

    stages: dict[str, float]
    disk_bytes: float
    memory_bytes: float
    omitted: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())

    def __str__(self) -> str:
        parts = [
            f"{name} {duration(seconds)}" for name, seconds in self.stages.items() if seconds >= 0.02 * self.seconds
        ]
        text = (
            f"The run will need about {duration(self.seconds)}, {size(self.disk_bytes)} of disk and "
            f"{size(self.memory_bytes)} of memory ({', '.join(parts)})."
        )
        return f"{text} That leaves out {' and '.join(self.omitted)}." if self.omitted else text


def predict(work: Workload, rates: Rates) -> Estimate:
    """The time of each stage, the disk and the memory."""
    shared = {
        "masks": work.masks * rates.mask,
        "variants": _variant_seconds(work, rates),
        "encoding": _encoding_seconds(work, rates),
    }
    stages = {name: seconds / work.processes for name, seconds in shared.items()}
    stages["training"] = work.steps * _step_seconds(work, rates)
    stages["evaluation"] = _evaluation_seconds(work, rates)
    return Estimate(stages, _disk_bytes(work, rates), _memory_bytes(work, rates))


def distinct_draws(population: int, draws: float) -> int:
    """About how many different items so many random draws give."""
    return round(population * -math.expm1(-draws / population)) if population else 0


def duration(seconds: float) -> str:
    for unit, length, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < limit * length:
            return f"{_two_digits(max(seconds, 1) / length)} {unit}"
    return f"{_two_digits(seconds / 86400)} days"


def size(count: float) -> str:
    unit, length = ("MB", 1e6) if count < 1e9 else ("GB", 1e9) if count < 1e12 else ("TB", 1e12)
    return f"{_two_digits(max(count, 1e6) / length)} {unit}"


def _two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def _gate_views(work: Workload) -> int:
    """Each judged variant, each source and its flat shape, and the trials."""
    return work.gated + 2 * work.sources + GATE_TRIALS if work.gated else 0


def _variant_seconds(work: Workload, rates: Rates) -> float:
    painted = work.gated if work.storage == "none" else work.variants
    bookkeeping = work.sources * SECONDS_PER_SOURCE + (work.views - work.sources) * SECONDS_PER_VARIANT
    seconds = work.sources * rates.look + painted * rates.paint + bookkeeping / rates.host_speed
    if work.gated:
        seconds += (GATE_TRIALS * rates.paint + 2 * work.sources * rates.look) + _gate_views(work) * rates.gate
        seconds += (SECONDS_FOR_GATE_MODEL + _gate_views(work) * SECONDS_PER_GATE_VIEW) / rates.host_speed
    return seconds


def _with_loading(model_seconds: float, load_seconds: float, rates: Rates) -> float:
    return max(model_seconds, load_seconds / rates.overlap) if rates.overlap else model_seconds + load_seconds


def _encoding_seconds(work: Workload, rates: Rates) -> float:
    images = work.images * _with_loading(rates.image.frozen, rates.image.load, rates)
    texts = work.texts * (rates.text.frozen + 2 * rates.text.load)  # a text is tokenized for its key too
    return images + texts + (work.images + work.texts) * SECONDS_PER_ROW_WRITTEN / rates.host_speed


def _step_seconds(work: Workload, rates: Rates) -> float:
    model = rates.image.train + work.passes * rates.image.forward
    model += work.text_share * (rates.text.train + work.passes * rates.text.forward)
    load = SECONDS_PER_EXAMPLE / rates.host_speed
    if not work.is_cached:
        model += rates.image.frozen
        load += rates.image.load
    if work.storage == "none":
        load += rates.paint * (1 - work.sources / work.views)
    each = _with_loading(model, load, rates)
    return math.ceil(work.batch_size / work.processes) * each + rates.step + SECONDS_PER_STEP / rates.host_speed


def _evaluation_seconds(work: Workload, rates: Rates) -> float:
    scoring = work.scored_images * rates.image.forward + work.scored_texts * rates.text.forward
    scoring += (work.scored_images + work.scored_texts) * SECONDS_PER_ROW_READ / rates.host_speed
    export = SECONDS_PER_EXPORTED_GB * rates.model_bytes / 1e9 if work.exports else 0
    return scoring / work.processes + (SECONDS_FOR_REPORT + export) / rates.host_speed


def _disk_bytes(work: Workload, rates: Rates) -> float:
    in_files = 2 * (rates.variant_bytes + 1.5 * BLOCK)  # with its note, in the run and in the cache
    each_variant = {"files": in_files, "shards": rates.variant_bytes + 1024, "none": 0}[work.storage]
    variants = work.variants * (each_variant + BYTES_PER_RECORD_ON_DISK) + _gate_views(work) * rates.gate_row_bytes
    rows = work.texts * rates.text.row_bytes + min(work.images, work.cached_images) * rates.image.row_bytes
    weights = rates.trained_bytes * (1 + ADAM_COPIES * min(CHECKPOINTS_KEPT, work.checkpoints))
    return variants + rows + weights + (rates.model_bytes if work.exports else 0) + REPORT_BYTES


def _memory_bytes(work: Workload, rates: Rates) -> float:
    rows = min(ROWS_IN_MEMORY, max(work.cached_images, work.images) * rates.image.row_bytes)
    rows += min(ROWS_IN_MEMORY, work.texts * rates.text.row_bytes)
    largest_stage = max(MASK_MODEL_BYTES if work.masks else 0, rows + rates.training_bytes)
    return rates.memory_bytes + WORKING_BYTES + work.views * BYTES_PER_RECORD_IN_MEMORY + largest_stage
