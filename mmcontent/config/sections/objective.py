"""The settings of the loss."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from mmcontent.config.fields import NonNegative, Positive, Section, Texts

CONTENT = "content"  # the name of a model's own space, beside those of style


Positives = Literal["instance", "class", "caption", "image"]


class Objective(Section):
    """The loss. [The method](method.md) explains its terms."""

    positives: Positives = "instance"
    """What two views must share to be a positive pair: `instance`, `class`, `caption` or `image`."""

    form: Literal["softmax", "sigmoid", "align_uniform"] = "softmax"
    """The form of the contrastive terms: `softmax`, `sigmoid` or `align_uniform`."""

    image_image: NonNegative = 1.0
    """Weight of the image-image term."""

    image_text: NonNegative = 1.0
    """Weight of the image-text term."""

    text_text: NonNegative = 0.0
    """Weight of the text-text term."""

    keep: NonNegative = 0.0
    """Weight of the term that holds embeddings near the base model's."""

    distill: NonNegative = 0.0
    """Weight of the term by which each image scores general words as it does under the base model."""

    setting: NonNegative | None = None
    """Weight of the term that matches a text to the images that show its setting.
    See [defaults](training.md#defaults)."""

    terms: Texts = Field(default_factory=list)
    """[Your own terms](python.md#a-loss-term), each as `package.module:Class`, with `*0.5` after it for a weight."""

    freeze_class_names: bool = True
    """A caption that only names its class moves images, but not the text tower."""

    temperature: Positive = 0.05
    """Temperature of the image-image and text-text terms."""

    image_text_temperature: Positive | Literal["model"] = 0.015
    """Temperature of the image-text term: a number, or `model`, which trains the model's own scale and bias."""

    @field_validator("terms")
    @classmethod
    def _have_weights(cls, terms: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[^*]+(\*\s*\d*\.?\d+(e-?\d+)?)?", term) for term in terms):
            raise ValueError("write each as package.module:Class, or as package.module:Class*0.5")
        return terms

    def named_terms(self) -> dict[str, float]:
        """The weight of each term that comes from the registry of loss terms."""
        weights = {"keep": self.keep, "distill": self.distill, "setting": self.setting}
        for term in self.terms:
            name, _, weight = term.partition("*")
            weights[name.strip()] = float(weight or 1)
        return {name: weight for name, weight in weights.items() if weight}


class Style(Section):
    """Further spaces for style properties. See [style heads](studies.md#style-heads)."""

    properties: Texts = Field(default_factory=list)
    """The properties that each get a space, such as `[background, light]`."""

    form: Literal["looc", "eastwood"] = "looc"
    """The form of their loss: `looc` or `eastwood`."""

    size: Annotated[int, Field(ge=2, le=1024)] = 32
    """Dimensions of each space."""

    weight: Positive = 1.0
    """Weight of their term in the loss."""

    @field_validator("properties")
    @classmethod
    def _name_spaces(cls, names: list[str]) -> list[str]:
        if len({*names, CONTENT}) <= len(names):
            raise ValueError(f"name each property once, and none '{CONTENT}'")
        return names
