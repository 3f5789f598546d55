"""Suites: named lists of data sets, each with its tasks, its label scheme and where to get it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.documents import read_yaml, validate
from mmcontent.config.fields import AsList, Section, Texts
from mmcontent.evaluation.inputs import Data, short_name
from mmcontent.evaluation.labels import Scheme
from mmcontent.records.spec import DataSpec, input_paths
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import asset, own_or_shipped

Task = Literal["zeroshot", "prompts", "identity", "retrieval"]


class Entry(Section):
    """One set of a suite. docs/evaluation.md describes the keys."""

    data: Annotated[Texts, Field(min_length=1)]  # the first of these that exists
    gallery: str | None = None
    tasks: Annotated[list[Task], AsList] = Field(default_factory=list)  # none means all that the data allow
    labels: Scheme = "names"
    folders: str | None = None
    templates: Texts = Field(default_factory=list)  # or `imagenet`, for OpenAI's eighty
    images: int | None = None  # in the whole set
    source: str | None = None
    published: dict[str, float] = Field(default_factory=dict)  # top-1 in percent, by model

    def at(self, data: Data, gallery: Data | None) -> "Entry":
        """The same set with its one place. That may be a table in memory, which no file could name."""
        return self.model_copy(update={"data": [data], "gallery": gallery})


class Suite(Section):
    """A titled list of sets, and the rows of its headline table: each a metric, or the mean of several."""

    format: int = 1
    title: str
    sets: Annotated[dict[str, Entry], Field(min_length=1)]
    headline: dict[str, Texts] = Field(default_factory=dict)  # by label. A metric is written SET/TASK/METRIC.

    def input_paths(self) -> list[Path]:
        """Where the sets and their galleries lie."""
        return [path for entry in self.sets.values() for path in input_paths(*entry.data, entry.gallery)]


def load_suite(
    name: Data, root: Path | None, places: Mapping[str, Data], gallery: Data | None = None
) -> tuple[Suite, list[str]]:
    """Find a suite and its data.

    Args:
        name: A shipped suite, a YAML file, or data to score on every task that it allows.
        root: The folder that holds the sets.
        places: The data of single sets, by their names.
        gallery: What the queries search, where `name` is data.

    Returns:
        The suite with the sets that are at hand, and a message for each that is missing.
    """
    file = _suite_file(name)
    if file is None:
        return _suite_of_data(name, gallery), []
    if gallery is not None:
        raise UserError(f"{name} is a suite, which names its own galleries. Drop --gallery, or give data in its place.")
    suite = validate(Suite, read_yaml(file), f"{file}: ")
    if unknown := set(places) - set(suite.sets):
        raise UserError(f"{suite.title} has no set '{unknown.pop()}'. It has: {', '.join(suite.sets)}.")
    for label, metrics in suite.headline.items():
        if not metrics or any(metric.partition("/")[0] not in suite.sets for metric in metrics):
            example = f"{next(iter(suite.sets))}/identity/recall@1"
            raise UserError(f"{file}: the headline '{label}' must name metrics of the suite's sets, such as {example}.")
    is_shipped = file.stem == str(name)
    bases = [root.expanduser()] if root else [Path("datasets") if is_shipped else file.parent, Path()]
    found = {}
    missing = []
    for key, entry in suite.sets.items():
        place = places[key] if key in places else _find_set(entry, bases, root)
        if place is not None:
            found[key] = entry.at(place, entry.gallery and (_locate(entry.gallery, bases) or entry.gallery))
        else:
            source = f" Get it from {entry.source}." if entry.source else ""
            missing.append(f"The set {key} is missing: there is no {short_name(entry.data[0])}.{source}")
    if not found:
        raise UserError(
            f"{bases[0]} holds no set of the suite. {' '.join(missing)} "
            "Name another folder with --data, or one set's place with --set NAME=DATA."
        )
    return suite.model_copy(update={"sets": found}), missing


def _suite_file(name: Data) -> Path | None:
    """None if `name` is data."""
    if not isinstance(name, str | Path):
        return None
    shipped = asset(f"evaluation/suites/{Path(name).name}.yaml")
    if str(name) == Path(name).name and shipped.is_file():
        return shipped
    path = own_or_shipped(Path(name).expanduser())
    return path if path.suffix.lower() in (".yaml", ".yml") else None


def _suite_of_data(data: Data, gallery: Data | None) -> Suite:
    spec = DataSpec.of(data)
    if spec.table is None and not spec.path.exists() and not set(spec.place) & set(":/*{"):
        known = ", ".join(sorted(one.stem for one in asset("evaluation/suites").glob("*.yaml")))
        raise UserError(f"There is no suite or data named {spec}. The suites are: {known}.")
    title = Path(short_name(str(spec))).name
    entry = Entry(data=[str(spec)]).at(data, gallery)
    return Suite(title=title, sets={(spec.table is None and Path(title).stem) or "data": entry})


def _find_set(entry: Entry, bases: list[Path], root: Path | None) -> str | None:
    """The first of the set's places that exists; or else `root`, if that has the name of one."""
    if place := next(filter(None, (_locate(one, bases) for one in entry.data)), None):
        return place
    names = [Path(one).name.casefold() for one in entry.data]
    return str(root) if root and root.exists() and root.name.casefold() in names else None


def _locate(data: str, bases: list[Path]) -> str | None:
    if data.startswith(("hf:", "world:")) or "://" in data or set(data) & set("*{"):
        return data
    return next((str(base / data) for base in bases if DataSpec.of(base / data).path.exists()), None)
