"""The `doctor` command."""

import time
from contextlib import ExitStack
from typing import Annotated

import typer
from typer import Option

from mmcontent.cli.options import JsonFile, Overwrite
from mmcontent.utils import distributed
from mmcontent.utils.files import write_json
from mmcontent.utils.outputs import output_file

FORMAT = 1

app = typer.Typer()


@app.command()
def doctor(
    launch: Annotated[bool, Option(help="With no launcher, start processes to check that they work together.")] = True,
    with_compile: Annotated[bool, Option("--compile", help="Also check train.compile, which takes minutes.")] = False,
    timeout: Annotated[float, Option(min=1, help="Seconds after which one check counts as hung.")] = 120,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Check this machine's devices, precisions and collectives on tiny models, and print what a bug report needs."""
    started = time.perf_counter()

    from mmcontent.cli.tables.doctor import print_machine, print_outcome, print_summary
    from mmcontent.training.doctor.checks import watchdog
    from mmcontent.training.doctor.environment import describe_machine
    from mmcontent.training.doctor.examination import examine

    machine = describe_machine()
    outcomes = []
    with ExitStack() as stack:
        with watchdog(timeout):
            stack.enter_context(distributed.init_distributed())
            if json_file:
                stack.enter_context(output_file(json_file, "doctor", overwrite=overwrite))
        is_main = distributed.is_main()
        if is_main:
            print_machine(machine)
        for outcome in examine(timeout, launch, with_compile):
            outcomes.append(outcome)
            if is_main:
                print_outcome(outcome)
        has_passed = all(outcome.status != "failed" for outcome in outcomes)
        if is_main:
            print_summary(outcomes, time.perf_counter() - started)
            if json_file:
                checks = [outcome._asdict() for outcome in outcomes]
                write_json(json_file, {"format": FORMAT, "passed": has_passed, "machine": machine, "checks": checks})
        distributed.all_gather_object(lambda: None)  # or the first to exit would have the launcher end the report
    if not has_passed:
        raise typer.Exit(1)
