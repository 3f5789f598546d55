"""Every setting of a run, with its default."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import flatten_dict
from pydantic import Field, ValidationError
from pydantic.fields import FieldInfo

from mmcontent.config.documents import explained
from mmcontent.config.fields import MAY_CHANGE, PATH, Fraction, Marker, Section, Text, Texts
from mmcontent.config.migrate import FORMAT
from mmcontent.config.sections.objective import Objective, Style
from mmcontent.config.sections.training import Log, Train, Whitening
from mmcontent.config.sections.tuning import Lora, TuneMode
from mmcontent.config.sections.validation import ValidationSettings
from mmcontent.config.sections.variants import Captions, Diffusion, Gate, Masks, Variants
from mmcontent.utils.errors import UserError

MAX_UNREADABLE = 0.05


class TrainingSettings(Section):
    """The part of a recipe that the trainer needs."""

    format: int = FORMAT
    """The version of the recipe format. A recipe that states an earlier one is read with that version's defaults."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides batches, crops, dropout and adapters. Variants and prompts follow `variants.seed`."""

    tune: TuneMode = "auto"
    """What trains: `head`, `last:N`, `lora`, `full`, `clap` or [your own mode](python.md#a-tuning-mode). `auto` is
    `head`, or `last:2` for a model with no text tower."""

    tune_text: TuneMode | None = None
    """What trains in the text tower: any mode of `tune`, or `frozen`. By default it follows `tune`, except that
    `tune=head` leaves it frozen unless `objective.text_text` or `train.text_lr` is set."""

    cache: Annotated[bool | Literal["auto"], MAY_CHANGE] = "auto"
    """Keep frozen layers' activations on disk. `auto` keeps them if they fit under the cache's size limit
    and in half of the free space."""

    objective: Objective = Objective()
    style: Style = Style()
    lora: Lora = Lora()
    train: Train = Train()
    whitening: Whitening = Whitening()
    log: Log = Log()

    @property
    def trains_no_block(self) -> bool:
        return {self.tune, self.tune_text} <= {"head", "clap", "frozen", None}

    def changed(self, section: str, **values: Any) -> Self:
        """A copy with other values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted key."""
        return flatten(self.model_dump())


class Recipe(TrainingSettings):
    """All the settings of a run, checked and immutable. docs/reference.md describes each.

    Sections take mappings, as in `Recipe(data="catalog.csv", output="runs/shop", train={"steps": 200})`.
    `data` and `output` may wait until the recipe is passed to `train`.
    """

    model: Annotated[Text, PATH, MAY_CHANGE] = "google/siglip-base-patch16-224"
    """The base model. See [models](models.md)."""

    data: Annotated[Texts, PATH, MAY_CHANGE] = Field(default_factory=list)
    """The training data: a manifest, a folder, shards or a hub id, or a list of them. See [data](data.md)."""

    output: Annotated[Text, MAY_CHANGE] = ""
    """The run's folder: new, empty, or a run to resume."""

    folders: Annotated[str | None, MAY_CHANGE] = None
    """What the levels of an image folder mean, such as `class/instance`. By default their number decides."""

    stream: Annotated[bool | Literal["auto"], MAY_CHANGE] = "auto"
    """Read shards as a stream. `auto` streams them if they exceed 2 GB or their size is unknown."""

    max_unreadable: Annotated[Fraction, MAY_CHANGE] = MAX_UNREADABLE
    """The share of images that may be skipped as corrupt. One image may always be skipped, unless this is 0."""

    export: Annotated[bool, MAY_CHANGE] = False
    """Also write the finished model to `export/` in the run."""

    variants: Variants = Variants()
    diffusion: Diffusion = Diffusion()
    gate: Gate = Gate()
    masks: Masks = Masks()
    captions: Captions = Captions()
    validation: ValidationSettings = ValidationSettings()

    if not TYPE_CHECKING:  # type checkers keep the signature that the fields give

        def __init__(self, **settings: Any) -> None:
            try:
                super().__init__(**settings)
            except ValidationError as error:
                raise explained(error) from None


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings under dotted keys. A section's heading with nothing under it is dropped."""
    try:
        flat = flatten_dict.flatten(values, "dot")
    except ValueError as error:
        raise UserError(f"The settings have a {error}. Give it once, either nested or with dots.") from None
    return {str(key): value for key, value in flat.items() if not (value is None and key in SECTIONS)}


SECTIONS = {name for name, field in Recipe.model_fields.items() if isinstance(field.default, Section)}


def recipe_fields() -> Iterator[tuple[str, FieldInfo]]:
    """Every key of a recipe, in dotted form, with its declaration."""
    for name, field in Recipe.model_fields.items():
        if name in SECTIONS:
            for key, inner in type(field.default).model_fields.items():
                yield f"{name}.{key}", inner
        else:
            yield name, field


def keys_marked(marker: Marker) -> list[str]:
    """The keys whose fields carry `marker`."""
    return [key for key, field in recipe_fields() if marker in field.metadata]
