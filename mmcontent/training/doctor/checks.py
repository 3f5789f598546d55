"""Running one check: its outcome on every process, and an end to it if it hangs."""

import faulthandler
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from mmcontent.training.doctor.environment import without_home
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError, first_line


class Failed(Exception):
    """A check ran, and found a wrong result."""


class Skipped(Exception):
    """A check does not apply to this machine."""


class Check(NamedTuple):
    """`run` returns what it found, or raises. `advice` is what to try if it fails."""

    name: str
    run: Callable[[], str]
    advice: str = ""


class Outcome(NamedTuple):
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    traceback: str | None = None


def run_check(check: Check, timeout: float) -> Outcome:
    """The check's outcome. With several processes, all must call it, and it fails if it fails on any."""
    with watchdog(timeout):
        mine = _outcome(check)
        if mine.status == "failed" and distributed.world_size() > 1:  # the others may be waiting, and never hear of it
            print(f"Process {distributed.rank()}, {check.name}: {mine.traceback or mine.detail}", file=sys.stderr)
        outcomes = distributed.all_gather_object(lambda: mine)
    for rank, outcome in enumerate(outcomes):
        if outcome.status == "failed":
            return outcome._replace(detail=f"on process {rank}: {outcome.detail}") if len(outcomes) > 1 else outcome
    return outcomes[0]


@contextmanager
def watchdog(timeout: float) -> Iterator[None]:
    """If the block takes longer, print every thread's stack and exit with 1. It works inside a stuck collective."""
    faulthandler.dump_traceback_later(timeout, exit=True, file=sys.__stderr__ or sys.stderr)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _outcome(check: Check) -> Outcome:
    try:
        return Outcome(check.name, "ok", check.run())
    except Skipped as reason:
        return Outcome(check.name, "skipped", str(reason))
    except (Failed, UserError) as fault:
        detail = first_line(fault)
        trace = None
    except Exception as error:  # reporting any fault is the point
        detail = f"{type(error).__name__}: {first_line(error)}"
        trace = without_home(traceback.format_exc())
    return Outcome(check.name, "failed", without_home(f"{detail}. {check.advice}".strip()), trace)
