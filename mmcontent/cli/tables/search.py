"""What `search`, `identify` and the gallery commands print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.cli.tables.base import make_console
from mmcontent.search.matches import Match
from mmcontent.search.storage import Contents


def print_line(text: str) -> None:
    """Unwrapped, and with terminal escapes spelt out."""
    make_console().print(text, soft_wrap=True)


def print_matches(query: str, matches: Sequence[Match]) -> None:
    print_line(f"{query}:" if matches else f"{query}: not in the gallery")
    for match in matches:
        print_line(f"  {match.score:.3f}  {match.instance}  {match.image}")


def print_answers(out: Path, answers: Sequence[Mapping[str, Any]], page: Path | None) -> None:
    named = [answer["instance"] for answer in answers if answer["instance"]]
    guessed = [answer for answer in answers if answer["guess"]]
    counts = [f"{len(named)} identified as {len(set(named))} instances"]
    if rejected := sum(not answer["instance"] for answer in guessed):
        counts.append(f"{rejected} rejected")
    if len(guessed) < len(answers):
        counts.append(f"{len(answers) - len(guessed)} unreadable")
    print_line(f"{out}: {len(answers)} photos, {', '.join(counts)}")
    if labelled := [answer for answer in guessed if answer.get("given_instance")]:
        right = sum(answer["guess"] == answer["given_instance"] for answer in labelled)
        print_line(f"The guess is the given instance for {right} of {len(labelled)} ({right / len(labelled):.1%}).")
    if page:
        print_line(f"Open {page} in a browser to review them, least certain first.")


def print_contents(path: Path, contents: Contents) -> None:
    instances = {row["instance"] for row in contents.rows}
    print_line(f"{path}: {len(contents.rows)} images of {len(instances)} instances")
    print_line(f"Holds: {', '.join(contents.descriptors.parts())}")
    print_line(f"Columns: {', '.join(contents.rows[0] if contents.rows else ())}")
    calibration = (contents.metadata or {}).get("calibration")
    if not calibration:
        print_line("Threshold: none")
        return
    line = f"Threshold: {calibration['threshold']:.4f} under {calibration['scoring']} scoring"
    rate = calibration["false_accept"]
    print_line(line if rate is None else f"{line}, for a false-accept rate of {rate:g}")
