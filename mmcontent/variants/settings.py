"""The part of a recipe that shapes variants."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mmcontent.config.schema import MAX_UNREADABLE, Recipe
from mmcontent.config.sections.variants import Captions, Diffusion, Gate, Masks, Variants
from mmcontent.variants.edits import Vocabulary, load_vocabulary


@dataclass(frozen=True)
class VariantSettings:
    """The recipe's sections for variants. Each field has the name and the meaning that it has in a recipe."""

    variants: Variants = field(default_factory=Variants)
    diffusion: Diffusion = field(default_factory=Diffusion)
    gate: Gate = field(default_factory=Gate)
    masks: Masks = field(default_factory=Masks)
    captions: Captions = field(default_factory=Captions)
    precision: str = "auto"  # `train.precision`, in which the models for masks, captions and the gate run too
    cache: bool = True
    max_unreadable: float = MAX_UNREADABLE

    @classmethod
    def of(cls, recipe: Recipe) -> "VariantSettings":
        return cls(
            variants=recipe.variants,
            diffusion=recipe.diffusion,
            gate=recipe.gate,
            masks=recipe.masks,
            captions=recipe.captions,
            precision=recipe.train.precision,
            cache=recipe.cache is not False,
            max_unreadable=recipe.max_unreadable,
        )

    def with_variants(self, **values: Any) -> "VariantSettings":
        """A copy with other values for some keys of the `variants` section."""
        return replace(self, variants=self.variants.model_copy(update=values))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        vocabulary = load_vocabulary(self.variants.vocabulary)
        return vocabulary.with_backgrounds(self.variants.backgrounds) if self.variants.backgrounds else vocabulary

    @property
    def engines(self) -> list[str]:
        """The names of the engines that will paint: none if `per_image` is 0."""
        return [] if self.variants.per_image == 0 else list(dict.fromkeys(self.variants.engine))
