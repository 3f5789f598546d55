"""What `doctor` prints. It is plain text, to be pasted into a bug report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mmcontent.utils.text import printable

if TYPE_CHECKING:
    from mmcontent.training.doctor.checks import Outcome

STATUS_LABELS = {"ok": "ok", "skipped": "skipped", "failed": "FAILED"}


def print_machine(machine: Mapping[str, str]) -> None:
    width = max(map(len, machine))
    for heading, value in machine.items():
        print(printable(f"{heading:{width}}  {value}"))
    print(flush=True)


def print_outcome(outcome: "Outcome") -> None:
    print(printable(f"{STATUS_LABELS[outcome.status]:8} {outcome.name}: {outcome.detail}"), flush=True)


def print_summary(outcomes: Sequence["Outcome"], seconds: float) -> None:
    for outcome in outcomes:
        if outcome.traceback:
            print(f"\n{outcome.name}:", *map(printable, outcome.traceback.splitlines()), sep="\n")
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"\n{counts['ok']} passed, {counts['failed']} failed and {counts['skipped']} skipped, in {seconds:.0f} s.")
    if counts["failed"]:
        print("If the advice does not help, put all of this output into a bug report.")
