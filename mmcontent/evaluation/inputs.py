"""What the evaluations share: which rows of some data are tests, and the prompts that are made for them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from mmcontent.records.record import Record, split_role
from mmcontent.records.spec import DataSpec
from mmcontent.search.descriptors import fill
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn

Data: TypeAlias = Any  # whatever `read_records` accepts: a name, a path, a `DataSpec` or a table in memory

HELD_OUT = ("query", "test", "val", None)  # roles of splits, in the order in which they are chosen for scoring
LOCAL_PATH = re.compile(r"(^|:)([/\\~]|\.\.[/\\])")  # absolute or outside the working folder, perhaps after a prefix


class Prompts(NamedTuple):
    """Templates, and the class names or captions that go into each."""

    templates: Sequence[str]
    words: Sequence[str]

    @property
    def texts(self) -> list[str]:
        """All the prompts for the first words, then all for the second, and so on."""
        return [fill(template, words) for words in self.words for template in self.templates]


def require_slot(template: str) -> None:
    """Refuse a prompt template that has no place for the words."""
    if "{}" not in template and "{c}" not in template:
        raise UserError(f"The template '{template}' has no place for the words. Add {{}}, as in 'a photo of {{}}.'")


def name_of(data: Data) -> str:
    """What messages call some data."""
    return str(DataSpec.of(data))


def short_name(name: str) -> str:
    """A name as reports show it: the last part of an absolute path or of an address, which may hold a token."""
    if "://" not in name and not LOCAL_PATH.search(name):
        return name
    parts = PurePosixPath(urlsplit(name).path if "://" in name else name.replace("\\", "/")).parts
    return "/".join(parts[-2:] if parts[-1:] == ("export",) else parts[-1:])


def rows_of(records: Sequence[Record], role: str | None) -> list[Record]:
    """The records whose split has this role. None stands for splits with unusual names."""
    return [record for record in records if split_role(record.split) == role]


def held_out_rows(records: Sequence[Record], name: str) -> list[Record]:
    """The rows to score.

    Of data with several splits, they are the queries, else the test rows, else the validation rows, else those of
    splits with other names. Training rows are scored only if the data has nothing else.
    """
    return _choose_split(records, HELD_OUT, name, "Scoring")


def gallery_rows(records: Sequence[Record], name: str) -> list[Record]:
    """The rows to search. Of data with several splits, they are the gallery rows, else the training rows."""
    return _choose_split(records, ("gallery", "train"), name, "Searching")


def _choose_split(records: Sequence[Record], roles: Sequence[str | None], name: str, verb: str) -> list[Record]:
    """The rows of the first of `roles` that has any, or else all. Unreviewed guesses are left out."""
    labelled = [record for record in records if not record.is_pending]
    if not labelled:
        raise UserError(f"{name} holds only a model's guesses. Review them first, or give labelled data.")
    if len(labelled) < len(records):
        warn(f"{len(records) - len(labelled):,} rows of {name} are unreviewed guesses, and are left out.")
    chosen = next(filter(None, (rows_of(labelled, role) for role in roles)), labelled)
    if len(chosen) < len(labelled):
        splits = ", ".join(sorted({record.split or "train" for record in chosen}))
        info(
            f"{verb} the {len(chosen):,} rows of {name} whose split is {splits}, and leaving out "
            f"{len(labelled) - len(chosen):,}. For another split, add @SPLIT to the name."
        )
    return chosen
