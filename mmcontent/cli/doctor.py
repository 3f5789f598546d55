"""The `doctor` command."""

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
    with_compile: Annotated[bool, Option("--compile", help="Also check train.compile, which takes minutes.")] = False,
    timeout: Annotated[float, Option(min=1, help="Seconds after which one check counts as hung.")] = 120,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Check that training is right on this machine, and print what a bug report needs. Launch it as you would train."""
    from mmcontent.doctor import describe_machine, examine, watchdog

    checks = []
    with ExitStack() as stack:
        with watchdog(timeout):
            stack.enter_context(distributed.init_distributed())
            stack.enter_context(output_file(json_file, "doctor", overwrite=overwrite))
        machine = describe_machine()
        _print(*(f"{heading:18} {value}" for heading, value in machine.items()), "")
        for outcome in examine(timeout, with_compile):
            checks.append(outcome._asdict())
            _print(f"{outcome.status.replace('failed', 'FAILED'):8} {outcome.name}: {outcome.detail}")
        passed = all(check["status"] == "ok" for check in checks)
        if json_file and distributed.is_main():
            write_json(json_file, {"format": FORMAT, "passed": passed, "machine": machine, "checks": checks})
    if not passed:
        raise typer.Exit(1)


def _print(*lines: str) -> None:
    """Plain text, to be pasted into a bug report."""
    for line in lines if distributed.is_main() else ():
        print(printable(line), flush=True)
