"""The description of one variant that is yet to be painted."""

from typing import Any, Literal, NamedTuple

import numpy as np

from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import Edit, draw_edit


class VariantSpec(NamedTuple):
    """One variant to make.

    Attributes:
        source: The index of its source image.
        position: Its number among the variants of that source.
        series: The seed that those variants share. It covers the source's pixels and mask.
        mode: The engine's mode, if it has modes.
        edit: The choice for each style property, and the words for it.
        seed: The variant's own seed.
        prompt: What the result will show. Its subject is empty if the source has no words.
        engine: The name of the engine.
        identity: Whether the result should show the `same` instance, an `other` one, or `any`.
    """

    source: int
    position: int
    series: int
    mode: str | None
    edit: Edit
    seed: int
    prompt: Prompt
    engine: str = ""
    identity: Literal["same", "other", "any"] = "same"

    def rng(self) -> np.random.Generator:
        """A generator that starts from the variant's seed."""
        return np.random.default_rng(self.seed)

    @classmethod
    def drawn(cls, row: Any, source: int, position: int, series: int, mode: str, choices: Any) -> "VariantSpec":
        """For engines/compose/engine.py, until it derives from `Engine`."""
        edit = draw_edit(choices, series, position)
        prompt = (Prompt.of(row) or Prompt("", row.style)).restyled(edit.style)
        return cls(source, position, series, mode, edit, stable_hash(series, position) % 2**31, prompt)
