"""What `check` prints."""

from collections.abc import Mapping
from typing import Any

from mmcontent.cli.tables.base import make_console, make_table
from mmcontent.records.account import Account

MAX_LISTED = 20


def print_account(account: Account, to_stderr: bool) -> None:
    for line in account.summary():
        make_console(to_stderr).print(line, soft_wrap=True)


def print_check(report: Mapping[str, Any], to_stderr: bool) -> None:
    console = make_console(to_stderr)
    counts: tuple[str, ...] = ("images", "instances", "classes", "domains", "captioned", "masked")
    counts += tuple(name for name in ("boxes", "unknown") if report[name])
    console.print(make_table([*counts, "skipped"], [[*(str(report[n]) for n in counts), str(len(report["skipped"]))]]))
    lines = [f"Skipped {skip['where']}: {skip['reason']}." for skip in report["skipped"]]
    for group in (lines, [f"Warning: {warning}" for warning in report["warnings"]]):
        for line in group[:MAX_LISTED]:
            console.print(line, style="yellow", soft_wrap=True)
        if len(group) > MAX_LISTED:
            console.print(f"... and {len(group) - MAX_LISTED} more, which --json lists.")
    needs = report["estimate"]
    disk = max(0.1, needs["disk_gb"])
    minutes = max(1, needs["cpu_minutes"])
    console.print(
        f"A default run adds {needs['variants']:,} variants. It needs about {disk:,.1f} GB of disk and, "
        f"on this CPU, roughly {minutes:,.0f} min, not counting automatic masks.",
        soft_wrap=True,
    )
