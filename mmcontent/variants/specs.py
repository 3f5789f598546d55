"""The description of one variant that is yet to be painted."""

from typing import Literal, NamedTuple

import numpy as np

from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import Edit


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
