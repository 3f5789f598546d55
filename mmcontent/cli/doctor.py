"""The `doctor` command."""

import time
from collections import Counter
from contextlib import ExitStack
from typing import Annotated

import typer
from typer import Option

from mmcontent.cli.options import JsonFile, Overwrite
from mmcontent.config.migrate import FORMAT
from mmcontent.utils import distributed
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file
from mmcontent.utils.text import printable

app = typer.Typer()


@app.command()
def doctor(
    launch: Annotated[bool, Option(help="With no launcher, start processes to check that they work together.")] = True,
    with_compile: Annotated[bool, Option("--compile", help="Also check train.compile, which takes minutes.")] = False,
    timeout: Annotated[float, Option(min=1, help="Seconds after which one check counts as hung.")] = 120,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Check this machine's devices, precisions and processes with tiny models, and print what a bug report needs."""
    started = time.perf_counter()

    from mmcontent.doctor.checks import examine, watchdog
    from mmcontent.doctor.environment import describe_machine

    machine = describe_machine()
    outcomes = []
    with ExitStack() as stack:
        with watchdog(timeout):
            stack.enter_context(distributed.init_distributed())
            if json_file:
                stack.enter_context(output_file(json_file, "doctor", overwrite=overwrite))
        _print(*(f"{heading:18} {value}" for heading, value in machine.items()), "")
        for outcome in examine(timeout, launch, with_compile):
            outcomes.append(outcome)
            _print(f"{outcome.status.replace('failed', 'FAILED'):8} {outcome.name}: {outcome.detail}")
            _print(*(outcome.traceback or "").splitlines())
        counts = Counter(outcome.status for outcome in outcomes)
        seconds = time.perf_counter() - started
        _print(
            "", f"{counts['ok']} passed, {counts['failed']} failed and {counts['skipped']} skipped, in {seconds:.0f} s."
        )
        if counts["failed"]:
            _print("If the advice does not help, put all of this output into a bug report.")
        if json_file and distributed.is_main():
            checks = [outcome._asdict() for outcome in outcomes]
            write_json(
                json_file, {"format": FORMAT, "passed": not counts["failed"], "machine": machine, "checks": checks}
            )
        distributed.on_all(lambda: None)  # or the first to exit would have the launcher end the report
    if counts["failed"]:
        raise typer.Exit(1)


def _print(*lines: str) -> None:
    """Plain text, to be pasted into a bug report."""
    for line in lines if distributed.is_main() else ():
        print(printable(line), flush=True)
