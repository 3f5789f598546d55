"""Sharing work among processes. Every function also works in a single process."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from mmcontent.utils.errors import UserError, first_line

T = TypeVar("T")

HOST_PATIENCE = timedelta(hours=2)  # processes may finish their shares of variants far apart
EXIT_PAUSE_SECONDS = 0.5
NETWORK_ADVICE = "Between machines, name the interface that joins them in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME."

_distributed: Any = None  # `torch.distributed`, while inside `init_distributed`
_is_alone = False


@contextmanager
def init_distributed() -> Iterator[None]:
    """Within this block, work is shared with the other processes that a launcher started.

    Outside it, nothing here waits for another process, so a script may embed or export on one rank alone.
    """
    global _distributed
    outer = _distributed
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        import torch
        from accelerate import PartialState

        with _connecting():
            PartialState(cpu=on_cpu())
        _distributed = torch.distributed
        _pause_at_exit()
    try:
        yield
    finally:
        _distributed = outer


@cache
def _pause_at_exit() -> None:
    """Give Gloo's threads time to free the tensors of the last collective.

    They need the GIL for that, and asking for it while Python shuts down aborts a job that has succeeded
    (pytorch/pytorch#190489). `destroy_process_group` does not wait for them: torch's default arguments and FSDP's
    device mesh keep the group alive.
    """
    atexit.register(time.sleep, EXIT_PAUSE_SECONDS)


@contextmanager
def alone() -> Iterator[None]:
    """Within this block, this process does all its work by itself, losses included."""
    global _distributed, _is_alone
    outer = (_distributed, _is_alone)
    _distributed = None
    _is_alone = True
    try:
        yield
    finally:
        _distributed, _is_alone = outer


def is_alone() -> bool:
    return _is_alone


def on_cpu() -> bool:
    import torch

    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true") or not torch.accelerator.is_available()


def host_group() -> Any:
    """The group for messages between hosts. Through NCCL they would wait for all work queued on the GPUs."""
    import torch.distributed as dist

    return None if dist.get_backend() == "gloo" else _gloo_beside(dist.group.WORLD)


@cache
def _gloo_beside(world: object) -> Any:
    import torch.distributed as dist

    with _connecting():
        return dist.new_group(backend="gloo", timeout=HOST_PATIENCE)


@contextmanager
def _connecting() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(f"The processes cannot connect: {first_line(error)}. {NETWORK_ADVICE}") from None


def rank() -> int:
    return _distributed.get_rank() if _distributed else 0


def world_size() -> int:
    return _distributed.get_world_size() if _distributed else 1


def is_main() -> bool:
    return rank() == 0


def shard(items: Sequence[T]) -> Sequence[T]:
    """This process's part. The parts are consecutive, and may be unequal or empty."""
    return items[len(items) * rank() // world_size() : len(items) * (rank() + 1) // world_size()]


def on_all(work: Callable[[], T]) -> list[T]:
    """Do `work` in every process, and hand all results to each, in rank order.

    If it fails in one process it fails in all, so that none is left waiting. A `UserError` keeps its message.
    """
    if world_size() == 1:
        return [work()]
    try:
        result = work()
    except Exception as error:
        message = f"Process {rank()} failed with {type(error).__name__}: {first_line(error)}"
        _exchange(None, error if isinstance(error, UserError) else RuntimeError(message))
        raise
    outcomes = _exchange(result, None)
    for _, failure in outcomes:
        if failure:
            raise failure
    return [result for result, _ in outcomes]


def on_main(work: Callable[[], T]) -> T:
    """Do `work` in the main process alone, and hand its result to all."""
    results: list[Any] = on_all(lambda: work() if is_main() else None)
    return results[0]


def _exchange(result: Any, failure: Exception | None) -> list[tuple[Any, Exception | None]]:
    outcomes: list[Any] = [None] * world_size()
    _distributed.all_gather_object(outcomes, (result, failure), host_group())
    return outcomes
