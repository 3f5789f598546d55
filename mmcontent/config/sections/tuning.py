"""The settings of the tuning modes."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from mmcontent.config.fields import Count, Section, Texts

BUILTIN_MODE = re.compile(r"auto|frozen|head|full|lora|clap|last:[1-9]\d*")
OTHER_MODE = re.compile(r"(?!(?:auto|frozen|head|full|lora|clap|last)(?::|$))[A-Za-z_][\w.-]*(?::\S+)?")


def _require_mode(mode: str) -> str:
    """Whether a user's own mode exists is known only once the run starts."""
    if not (BUILTIN_MODE.fullmatch(mode) or OTHER_MODE.fullmatch(mode)):
        raise ValueError("use auto, frozen, head, lora, full, clap, or last:N with N blocks")
    return mode


TuneMode = Annotated[str, AfterValidator(_require_mode)]


class Lora(Section):
    """Low-rank adapters (Hu et al., 2021), for the towers whose mode is `lora`."""

    rank: Count = 8
    """The rank of each adapter."""

    alpha: Count = 16
    """An adapter's change is scaled by alpha / rank."""

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """On the adapters' input."""

    blocks: Count | None = None
    """Adapt only each tower's last N blocks, so that those before them are cached. By default all are adapted."""

    targets: Texts = Field(default_factory=list)
    """Layer names such as `q_proj`; by default every linear layer of the blocks. One that matches nothing is an
    error."""
