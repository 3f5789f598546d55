"""What recipe sections are built from: common types, and markers that say how a key behaves.

A marker goes into the field's annotation, as in `Annotated[Text | None, PATH, MAY_CHANGE]`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


@dataclass(frozen=True)
class Marker:
    name: str


MAY_CHANGE = Marker("may change")
"""A resumed run may take a new value: the key does not shape the weights, or a fingerprint stands in for it."""

PATH = Marker("path")
"""The value may name files. A run stores it as an absolute path, and a model card hides it."""


class Section(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value or []


AsList = BeforeValidator(_as_list)
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_path_as_text)]
Texts = Annotated[list[Text], AsList]
