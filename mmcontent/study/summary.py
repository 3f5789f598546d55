"""What the studies share: metrics over seeds, and the folder that holds a study's summary."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from mmcontent.utils import distributed
from mmcontent.utils.files import atomic, write_json
from mmcontent.utils.outputs import output_folder

FORMAT = 1

Summary = Mapping[str, Any]  # what a study's JSON file holds; each of its rows has its metrics under "figures"
Table = tuple[list[str], list[list[str]]]  # headings and rows


def over_seeds(metrics: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """The mean, the standard deviation and the values of each metric, from the metrics of each seed."""
    summaries = {}
    for key in metrics[0]:
        values = [of_seed[key] for of_seed in metrics]
        deviation = stdev(values) if len(values) > 1 else None
        summaries[key] = {"mean": fmean(values), "deviation": deviation, "seeds": values}
    return summaries


def format_percent(metric: Mapping[str, Any] | None) -> str:
    """One of `over_seeds`' summaries as "mean ± deviation", or nothing for None."""
    if metric is None:
        return ""
    mean = f"{100 * metric['mean']:z.1f}"
    return mean if metric["deviation"] is None else f"{mean} ± {100 * metric['deviation']:.1f}"


@dataclass(frozen=True)
class StudyFolder:
    """The output of `mmcontent study NAME`: `NAME.json`, `.md` and `.png`, beside a subfolder of resumable work.

    Each write is guarded by itself, so that a study that is killed between two of them can resume.
    """

    path: Path
    name: str
    work: str
    markdown: Callable[[Summary], str]
    plot: Callable[[Summary, Path], None]
    inputs: Sequence[str | Path | None] = ()
    overwrite: bool = False

    def writing(self) -> AbstractContextManager[None]:
        """Guard a block that writes into the folder."""
        return output_folder(
            self.path,
            f"study {self.name}",
            inputs=self.inputs,
            overwrite=self.overwrite,
            writes=(f"{self.name}.json", f"{self.name}.md", f"{self.name}.png", "samples.png"),
            scratch=(self.work,),
            adopt=self._recognised_files(),
        )

    def write(self, summary: Summary) -> None:
        """Call it on every process. The main one writes."""
        with self.writing():
            distributed.on_main(lambda: self._write(summary))

    def _write(self, summary: Summary) -> None:
        write_json(self.path / f"{self.name}.json", summary)
        with atomic(self.path / f"{self.name}.md") as draft:
            draft.write_text(self.markdown(summary), "utf-8", errors="replace")
        with atomic(self.path / f"{self.name}.png") as draft:
            self.plot(summary, draft)

    def _recognised_files(self) -> list[str]:
        """The files of a study that has no receipt. Its table counts only if it still says what its JSON says."""
        work = self.path / self.work
        if not (any(work.glob("*/*seed-0/run.json")) or any(work.glob(f"*-{'[0-9a-f]' * 12}.json"))):
            return []
        names = [f"{self.name}.png", "samples.png"]
        with suppress(OSError, ValueError, LookupError, TypeError):
            table = self.markdown(json.loads((self.path / f"{self.name}.json").read_bytes()))
            names.append(f"{self.name}.json")
            if (self.path / f"{self.name}.md").read_text("utf-8") == table:
                names.append(f"{self.name}.md")
        return names
