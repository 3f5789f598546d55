"""What `search`, `identify` and the gallery commands print."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcontent.cli.tables.base import print_line
from mmcontent.search.matches import Match
from mmcontent.search.storage import Contents


def print_matches(query: str, matches: Sequence[Match]) -> None:
    print_line(f"{query}:" if matches else f"{query}: not in the gallery")
    for match in matches:
        print_line(f"  {match.score:.3f}  {match.instance}  {match.image}")


class AnswerCounts:
    """The closing lines of `identify`, counted a row at a time."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.instances: set[str] = set()
        self.photos: set[int] = set()

    def add(self, row: Mapping[str, Any]) -> None:
        is_labelled = bool(row["guess"] and row.get("given_instance"))
        is_right = is_labelled and row["guess"] == row["given_instance"]
        self.counts.update(
            boxes=int(row.get("xmin") is not None),
            identified=int(bool(row["instance"])),
            rejected=int(bool(row["guess"] and not row["instance"])),
            unreadable=int(bool(row.get("error"))),
            labelled=int(is_labelled),
            right=int(is_right),
            right_accepted=int(is_right and row["accepted"] == "yes"),
            wrong_accepted=int(is_labelled and not is_right and row["accepted"] == "yes"),
        )
        self.photos.add(hash(row["image"]))
        self.instances |= {row["instance"]} - {None}

    def print(self, out: Path, page: Path | None) -> None:
        counts = self.counts
        parts = [f"{len(self.photos)} photos", *([f"{counts['boxes']} boxes"] if counts["boxes"] else [])]
        parts.append(f"{counts['identified']} identified as {len(self.instances)} instances")
        parts += [f"{counts[name]} {name}" for name in ("rejected", "unreadable") if counts[name]]
        print_line(f"{out}: {', '.join(parts)}")
        if labelled := counts["labelled"]:
            right = counts["right"]
            print_line(f"The guess is the given instance for {right} of {labelled} ({right / labelled:.1%}).")
            print_line(f"Accepted: {counts['right_accepted']} right guesses and {counts['wrong_accepted']} wrong ones.")
        if page:
            print_line(f"Open {page} in a browser to review them, least certain first.")


def print_contents(path: Path, contents: Contents) -> None:
    instances = {row["instance"] for row in contents.rows}
    print_line(f"{path}: {len(contents.rows)} images of {len(instances)} instances")
    print_line(f"Holds: {', '.join(contents.descriptors.parts())}")
    print_line(f"Columns: {', '.join(contents.rows[0] if contents.rows else ())}")
    if not contents.metadata.get("calibration"):
        print_line("Threshold: none")
    for title, name in (("Threshold", "calibration"), ("Threshold for --find", "find_calibration")):
        if calibration := contents.metadata.get(name):
            line = f"{title}: {calibration['threshold']:.4f} under {calibration['scoring']} scoring"
            rate = calibration["false_accept"]
            print_line(line if rate is None else f"{line}, for a false-accept rate of {rate:g}")
