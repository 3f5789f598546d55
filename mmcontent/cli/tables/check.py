"""What `check` prints."""

from collections.abc import Mapping
from typing import Any

from mmcontent.cli.tables.base import print_line, print_table
from mmcontent.records.account import Account

MAX_LISTED = 20


def print_account(account: Account, to_stderr: bool) -> None:
    for line in account.summary():
        print_line(line, stderr=to_stderr)


def print_check(report: Mapping[str, Any], to_stderr: bool) -> None:
    counts: tuple[str, ...] = ("images", "instances", "classes", "domains", "captioned", "masked")
    counts += tuple(name for name in ("boxes", "unknown") if report[name])
    cells = [*(report[name] for name in counts), len(report["skipped"])]
    print_table([*counts, "skipped"], [list(map(str, cells))], to_stderr)
    lines = [f"Skipped {skip['where']}: {skip['reason']}." for skip in report["skipped"]]
    for group in (lines, [f"Warning: {warning}" for warning in report["warnings"]]):
        for line in group[:MAX_LISTED]:
            print_line(line, style="yellow", stderr=to_stderr)
        if len(group) > MAX_LISTED:
            print_line(f"... and {len(group) - MAX_LISTED} more, which --json lists.", stderr=to_stderr)
    needs = report["estimate"]
    disk = max(0.1, needs["disk_gb"])
    minutes = max(1, needs["cpu_minutes"])
    print_line(
        f"A default run adds {needs['variants']:,} variants. It needs about {disk:,.1f} GB of disk and, "
        f"on this CPU, roughly {minutes:,.0f} min, not counting automatic masks.",
        stderr=to_stderr,
    )
