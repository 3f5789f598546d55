"""How the training data is read."""

from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from mmcontent.config.fields import MAY_CHANGE, Section, Texts

# The fingerprint of the records stands in for every key that decides how they are read.
Column = Annotated[str | None, MAY_CHANGE]

# `class` is a keyword, so that field cannot be declared like the others.
_CLASS_FIELD: dict[str, Any] = {"class": (Column, Field(None, description="The column of class names."))}
_WithClass: Any = create_model("_WithClass", __base__=Section, **_CLASS_FIELD)


class Columns(_WithClass):
    """Which of the data's columns holds each of ours. By default the usual names decide, and `-` means none."""

    image: Column = None
    """The column of pictures: paths, addresses or bytes."""

    more_images: Column = None
    """A column of further pictures of the same thing."""

    caption: Column = None
    """The column of captions."""

    instance: Column = None
    """The column of ids."""

    mask: Column = None
    """The column of masks."""

    box: Column = None
    """The column of boxes around the objects: left, top, right and bottom in pixels."""

    domain: Column = None
    """The column of domains."""

    group: Column = None
    """The column that says what was photographed together, such as one encounter or one video."""

    split: Column = None
    """The column that says which rows are for training, validation and testing."""

    negative_caption: Column = None
    """The column of hard negatives in words."""

    negative_image: Column = None
    """The column of hard negatives in pictures."""

    content: Annotated[Texts, MAY_CHANGE] = Field(default_factory=list)
    """Columns that hold properties of the object. `Colour` is read as `content.colour`."""

    style: Annotated[Texts, MAY_CHANGE] = Field(default_factory=list)
    """Columns that hold the style words of the caption. `Background` is read as `style.background`."""

    def mapping(self) -> dict[str, str]:
        """The data's column for each of ours that is named."""
        named = {ours: theirs for ours, theirs in self.model_dump().items() if isinstance(theirs, str)}
        named |= {f"content.{column.lower()}": column for column in self.content}
        named |= {f"style.{column.lower()}": column for column in self.style}
        return named


class Reading(Section):
    """How files become records."""

    encoding: Annotated[str | None, MAY_CHANGE] = None
    """The encoding of manifests and caption files that are not UTF-8, such as `cp1251`. By default it is detected."""

    sample_key: Annotated[Literal["first_dot", "last_dot"], MAY_CHANGE] = "first_dot"
    """Where the name of a sample ends in a tar archive. With `last_dot`, `cat.1.jpg` and `cat.2.jpg` are two things."""
