"""The settings of the loss."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from mmcontent.config.fields import (
    NonNegative,
    Positive,
    Section,
    Texts,
)

CONTENT = "content"  # the name of a model's own space, beside those of style


Positives = Literal["instance", "class", "caption", "image"]


class Objective(Section):
    positives: Positives = "instance"
    """What "same" means: `instance`, `class`, `caption` or `image`."""

    form: Literal["softmax", "sigmoid", "align_uniform"] = "softmax"
    """Or `sigmoid`, or `align_uniform`."""

    image_image: NonNegative = 1.0
    """Weight of the image-image term."""

    image_text: NonNegative = 1.0
    """Weight of the image-text term."""

    text_text: NonNegative = 0.0
    """Weight of the text-text term."""

    keep: NonNegative = 0.0
    """Weight of the term that holds embeddings near the base model's."""

    temperature: Positive = 0.05
    """Of the image-image and text-text terms."""

    image_text_temperature: Positive | Literal["model"] = 0.015
    """Or `model`, which trains the model's own scale and bias."""


class Style(Section):
    properties: Texts = Field(default_factory=list)
    """The properties that each get a space, such as `[background, light]`."""

    form: Literal["looc", "eastwood"] = "looc"
    """Or `eastwood`."""

    size: Annotated[int, Field(ge=2, le=1024)] = 32
    """Dimensions of each space."""

    weight: Positive = 1.0
    """Of their term in the loss."""

    temperature: Positive = 0.1
    """Of their term in the loss."""

    lr: NonNegative = 0.002
    """Their peak rate, since they start from random weights."""

    @field_validator("properties")
    @classmethod
    def _name_spaces(cls, names: list[str]) -> list[str]:
        if len({*names, CONTENT}) <= len(names):
            raise ValueError(f"name each property once, and none '{CONTENT}'")
        return names
