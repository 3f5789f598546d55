"""The settings of the tuning modes."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from mmcontent.config.fields import (
    AsList,
    Count,
    Section,
    Texts,
)


def _require_mode(mode: str) -> str:
    if not re.fullmatch(r"head|full|lora|clap|last:[1-9]\d*", mode):
        raise ValueError("use head, lora, full, clap, or last:N with N blocks")
    return mode


TuneMode = Annotated[str, AfterValidator(_require_mode)]


class Lora(Section):
    rank: Count = 8
    """The rank of each adapter."""

    alpha: Count = 16
    """An adapter's change is scaled by alpha / rank."""

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """On the adapters' input."""

    towers: Annotated[list[Literal["image", "text"]], AsList, Field(min_length=1)] = Field(default=["image", "text"])
    """Where adapters go."""

    targets: Texts = Field(default_factory=list)
    """Layer names such as `q_proj`; by default every linear layer of the blocks. One that matches nothing is an
    error."""
