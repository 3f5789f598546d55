"""The small checks, of libraries, the cache, devices and collectives. Each returns what it found, or raises."""

import importlib
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from mmcontent.encoders.loading import best_device
from mmcontent.training.doctor.checks import Failed, Skipped
from mmcontent.training.doctor.environment import EXTRAS
from mmcontent.training.optimizers import step_unless
from mmcontent.training.runtime import seeded
from mmcontent.utils import cache, distributed

SHARED_FOLDER_SECONDS = 10  # that a network file system may take to show a new file


def extra(name: str) -> str:
    """Importing is the check, since a package can be installed and still not suit the others' versions."""
    part = EXTRAS[name]
    if not (versions := part.versions()):
        raise Skipped(f"not installed; for {part.purpose}, pip install '.[{name}]'")
    if part.module:
        importlib.import_module(part.module)
    return versions


def native_libraries() -> str:
    """faiss and OpenCV, in one process with torch. Each may bring a runtime of its own."""
    import cv2
    import faiss

    points = np.eye(8, dtype=np.float32)
    if faiss.knn(points, points, 1)[1].ravel().tolist() != list(range(8)) or cv2.resize(points, (4, 4)).shape != (4, 4):
        raise Failed("faiss or OpenCV gave a wrong answer")
    return "faiss and OpenCV run beside torch"


def cache_folder() -> str:
    home = cache.cache_home()
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home) as file:
        file.write(bytes(4096))
    return f"writable, with {shutil.disk_usage(home).free / 1e9:,.1f} GB free and a cap of {cache.cap() / 1e9:g} GB"


def shared_cache() -> str:
    """Whether a file that the first process makes in the cache appears for all."""
    with tempfile.NamedTemporaryFile(prefix=".doctor-", dir=cache.cache_home()) as file:
        name = distributed.on_main(lambda: Path(file.name).name)
        deadline = time.monotonic() + SHARED_FOLDER_SECONDS
        while not (cache.cache_home() / name).exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        seen = distributed.all_gather_object((cache.cache_home() / name).exists)
    if not all(seen):
        raise Failed(f"process {seen.index(False)} has another cache than the first")
    return "all processes see the same folder"


def devices() -> str:
    """A matrix product on this process's device, or with no launcher on every one."""
    own = best_device()
    has_several = own.type != "cpu" and distributed.world_size() == 1
    chosen = (
        [torch.device(own.type, index) for index in range(torch.accelerator.device_count())] if has_several else [own]
    )
    matrix = torch.randn(128, 128, generator=torch.Generator().manual_seed(0))
    expected = matrix.double() @ matrix.double()
    for device in chosen:
        product = (matrix.to(device) @ matrix.to(device)).cpu()
        if not (product - expected).norm() < 0.01 * expected.norm():
            raise Failed(f"a matrix product on {device} is wrong")
    return f"a matrix product is right on {', '.join(map(str, chosen))}"


def dropout_replay() -> str:
    """Gradient caching passes over a micro-batch twice, and both passes must drop the same units."""
    device = best_device()
    masks = []
    for seed in (1, 2, 1):
        with seeded(seed, device):
            masks.append(nn.functional.dropout(torch.ones(1024, device=device)))
    if not torch.equal(masks[0], masks[2]) or torch.equal(masks[0], masks[1]):
        raise Failed(f"a seed does not decide dropout on {device.type}")
    return "a seed gives the same masks again"


def optimizer() -> str:
    """Fused AdamW must skip a step when told to, and take the next as the plain one does."""
    start = torch.linspace(-1, 1, 64)
    expected = nn.Parameter(start.clone())
    expected.grad = start.cos()
    torch.optim.AdamW([expected], lr=0.1, foreach=False).step()
    found = nn.Parameter(start.to(best_device(), copy=True))
    fused = torch.optim.AdamW([found], lr=0.1, fused=True)
    for is_bad in (True, False):
        found.grad = (torch.full_like(start, torch.nan) if is_bad else start.cos()).to(found.device)
        step_unless(fused, torch.tensor(is_bad, device=found.device))
    if not torch.allclose(found.detach().cpu(), expected.detach(), atol=1e-5):
        raise Failed("fused AdamW takes another step than the plain one")
    return "fused AdamW steps, and skips a step that is not finite"


def host_messages() -> str:
    ranks = distributed.all_gather_object(distributed.rank)
    if ranks != list(range(distributed.world_size())):
        raise Failed(f"the processes answered as {ranks}")
    return f"{len(ranks)} processes answer"


def collectives() -> str:
    """All-reduce, all-gather and broadcast on the devices, against what each should give."""
    world = distributed.world_size()
    mine = torch.full((1024,), distributed.rank() + 1.0, device=best_device())
    total = mine.clone()
    dist.all_reduce(total)
    gathered = [torch.empty_like(mine) for _ in range(world)]
    dist.all_gather(gathered, mine)
    last = mine.clone()
    dist.broadcast(last, src=world - 1)
    results = {
        "all-reduce": total.eq(world * (world + 1) / 2).all(),
        "all-gather": all(values.eq(rank + 1).all() for rank, values in enumerate(gathered)),
        "broadcast": last.eq(world).all(),
    }
    if wrong := [name for name, is_right in results.items() if not is_right]:
        raise Failed(f"{wrong[0]} gave wrong values")
    return f"{', '.join(results)} over {dist.get_backend()}"
