"""Every setting of a run, with its default."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

FORMAT = 1
MAX_UNREADABLE = 0.05
CONTENT = "content"  # the name of a model's own space, beside those of style

Positives = Literal["instance", "class", "caption", "image"]
Mode = Literal["scene", "restyle", "lookalike", "caption"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(ge=0)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
AsList = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value or [])
Texts = Annotated[list[Text], AsList]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


class Variants(Section):
    engine: Annotated[list[Literal["compose", "diffusion", "crops"]], AsList, Field(min_length=1)] = Field(
        default=["compose"]
    )
    per_image: Annotated[int, Field(ge=0)] | None = None  # None tops each instance up to `enough_views`
    enough_views: Count = 17
    fraction: Fraction = 1.0
    seed: int = 0
    size: Annotated[int, Field(ge=32, le=2048)] = 256
    vocabulary: Text | None = None
    prompts: Annotated[int, Field(ge=0)] = 4  # augmented prompts for each caption of an instance
    describe: bool = True
    shards: bool = False


class Diffusion(Section):
    generator: Text = "stable-diffusion-v1-5/stable-diffusion-inpainting"
    modes: Annotated[list[Mode], AsList, Field(min_length=1)] = Field(default=["scene"])
    steps: Count | None = None  # these three follow the generator unless they are set
    guidance: Rate | None = None
    size: Annotated[int, Field(ge=32, le=2048, multiple_of=8)] | None = None
    strength: Annotated[float, Field(gt=0, le=1)] = 0.5
    negative_prompt: Text | None = None
    controlnet: Text | None = None
    controlnet_scale: Rate = 0.8
    ip_adapter: Text | None = None
    ip_adapter_scale: Rate = 0.6
    per_class: Count = 8
    batch_size: Count = 4
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    offload: bool = False


class Gate(Section):
    enabled: bool = True
    model: Text = "facebook/dinov2-small"
    keep: Annotated[float, Field(ge=0.5, le=1)] = 0.95
    retries: Annotated[int, Field(ge=0, le=20)] = 2


class Masks(Section):
    auto: bool = True
    detector: Text = "google/owlvit-base-patch32"
    segmenter: Text = "facebook/sam2.1-hiera-tiny"
    confidence: Fraction = 0.5


class Captions(Section):
    split: bool = True
    model: Text | None = None
    rewrites: Annotated[int, Field(ge=0, le=8)] = 2
    captioner: Text | None = None


class Objective(Section):
    positives: Positives = "instance"
    form: Literal["softmax", "sigmoid", "align_uniform"] = "softmax"
    image_image: Rate = 1.0
    image_text: Rate = 1.0
    text_text: Rate = 0.0
    keep: Rate = 0.0
    temperature: Annotated[float, Field(gt=0)] = 0.05
    image_text_temperature: Annotated[float, Field(gt=0)] | Literal["model"] = 0.015


class Style(Section):
    properties: Texts = Field(default_factory=list)
    form: Literal["looc", "eastwood"] = "looc"
    size: Annotated[int, Field(ge=2, le=1024)] = 32
    weight: Annotated[float, Field(gt=0)] = 1.0
    temperature: Annotated[float, Field(gt=0)] = 0.1
    lr: Rate = 2e-3

    @field_validator("properties")
    @classmethod
    def _name_spaces(cls, names: list[str]) -> list[str]:
        if len({*names, CONTENT}) <= len(names):
            raise ValueError(f"name each property once, and none '{CONTENT}'")
        return names


class Lora(Section):
    rank: Count = 8
    alpha: Count = 16
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    towers: Annotated[list[Literal["image", "text"]], AsList, Field(min_length=1)] = Field(default=["image", "text"])
    targets: Texts = Field(default_factory=list)  # none means every linear layer of the blocks


class Train(Section):
    steps: Count | None = None
    epochs: Annotated[float, Field(gt=0)] | None = None
    lr: Rate | None = None  # None suits the rate to `tune`
    image_lr: Rate | None = None
    text_lr: Rate | None = None
    warmup: Fraction = 0.1
    weight_decay: Rate = 0.01
    max_grad_norm: Annotated[float, Field(gt=0)] | None = 1.0
    batch_size: Annotated[int, Field(ge=2)] = 192
    views: Count = 2
    real_share: Fraction = 0.7
    micro_batch: Count | None = None
    augment: bool = False
    shuffle_block: Count = 1000
    checkpoint_activations: bool = False
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    compile: bool = False
    save_every: Count = 500
    save_minutes: Annotated[float, Field(gt=0)] = 15
    interpolate: Fraction | Literal["auto"] | None = None  # None suits it to the data


class Validation(Section):
    queries: Text | None = None
    gallery: Text | None = None
    zeroshot: Text | None = None
    every: Count | None = None


class Log(Section):
    every: Count = 1
    trackers: Annotated[list[Literal["tensorboard", "wandb", "trackio"]], AsList] = Field(default_factory=list)
    project: str = "mmcontent"


class Recipe(Section):
    """All the settings of a run. docs/recipes.md describes each."""

    format: int = FORMAT
    model: Text = "google/siglip-base-patch16-224"
    data: Annotated[Texts, Field(min_length=1)]
    folders: str | None = None
    stream: bool | Literal["auto"] = "auto"
    max_unreadable: Fraction = MAX_UNREADABLE
    output: Text
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    tune: str = "head"
    cache: bool | Literal["auto"] = "auto"
    export: bool = False
    variants: Variants = Variants()
    diffusion: Diffusion = Diffusion()
    gate: Gate = Gate()
    masks: Masks = Masks()
    captions: Captions = Captions()
    objective: Objective = Objective()
    style: Style = Style()
    lora: Lora = Lora()
    train: Train = Train()
    validation: Validation = Validation()
    log: Log = Log()

    @field_validator("tune")
    @classmethod
    def _is_a_mode(cls, mode: str) -> str:
        if not re.fullmatch(r"head|full|lora|clap|last:[1-9]\d*", mode):
            raise ValueError("use head, lora, full, clap, or last:N with N blocks")
        return mode

    @property
    def trains_no_block(self) -> bool:
        return self.tune in ("head", "clap")

    def changed(self, section: str, **values: Any) -> "Recipe":
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def flat(self) -> dict[str, Any]:
        return dict(flatten(self.model_dump()))


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        elif not (value is None and prefix == "" and key in SECTIONS):  # a heading with nothing under it
            yield f"{prefix}{key}", value


SECTIONS = {name for name, field in Recipe.model_fields.items() if isinstance(field.default, Section)}
