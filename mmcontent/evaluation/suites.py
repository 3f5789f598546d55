"""Suites: named lists of data sets, each with its tasks, its label scheme and where to get it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.documents import read_yaml, validate
from mmcontent.config.fields import AsList, Section, Texts
from mmcontent.evaluation.labels import Scheme
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import asset, own_or_shipped

Task = Literal["zeroshot", "prompts", "probe", "identity", "retrieval", "geometry"]


class Entry(Section):
    data: Annotated[Texts, Field(min_length=1)]  # the first of these that exists
    gallery: str | None = None
    tasks: Annotated[list[Task], AsList] = Field(default_factory=list)  # none means all that the data allow
    labels: Scheme = "names"
    folders: str | None = None
    templates: Texts = Field(default_factory=list)  # or `imagenet`, for OpenAI's eighty
    images: int | None = None  # in the whole set
    source: str | None = None
    published: dict[str, float] = Field(default_factory=dict)  # top-1 in percent, by model


class Suite(Section):
    format: int = 1
    title: str
    sets: Annotated[dict[str, Entry], Field(min_length=1)]


def load_suite(name: str | Path, root: Path | None, places: Mapping[str, str]) -> tuple[Suite, list[str]]:
    """The suite's sets that are at hand, each with its one place, and a line for each that is missing.

    `name` is a shipped suite, a YAML file, or data to score on every task that it allows.
    """
    shipped, path = asset(f"evaluation/suites/{Path(name).name}.yaml"), own_or_shipped(Path(name).expanduser())
    is_shipped = str(name) == Path(name).name and shipped.is_file()
    if not is_shipped and path.suffix.lower() not in (".yaml", ".yml"):
        if not path.exists() and not set(str(name)) & set(":/*{"):
            known = ", ".join(sorted(one.stem for one in shipped.parent.glob("*.yaml")))
            raise UserError(f"There is no suite or data named {name}. The suites are: {known}.")
        return Suite(title=path.name, sets={path.stem or "data": Entry(data=[str(name)])}), []
    file = shipped if is_shipped else path
    suite = validate(Suite, read_yaml(file), f"{file}: ")
    if unknown := set(places) - set(suite.sets):
        raise UserError(f"{suite.title} has no set '{unknown.pop()}'. It has: {', '.join(suite.sets)}.")
    bases = [root.expanduser()] if root else [Path("datasets"), Path()] if is_shipped else [file.parent, Path()]
    found, missing = {}, []
    for key, entry in suite.sets.items():
        place = places.get(key) or next(filter(None, (_locate(one, bases) for one in entry.data)), None)
        if place is None and root and root.name.casefold() in [Path(one).name.casefold() for one in entry.data]:
            place = str(root) if root.exists() else None
        if place:
            gallery = entry.gallery and (_locate(entry.gallery, bases) or entry.gallery)
            found[key] = entry.model_copy(update={"data": [place], "gallery": gallery})
        else:
            source = f" Get it from {entry.source}." if entry.source else ""
            missing.append(f"{key} is not at {bases[0] / entry.data[0]}.{source}")
    if not found:
        raise UserError(
            f"{' '.join(missing)} Name another folder with --data, or one set's place with --set NAME=DATA."
        )
    return suite.model_copy(update={"sets": found}), missing


def _locate(data: str, bases: list[Path]) -> str | None:
    if data.startswith(("hf:", "world:")) or "://" in data or set(data) & set("*{"):
        return data
    return next((str(base / data) for base in bases if (base / data).exists()), None)
