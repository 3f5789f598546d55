"""The settings of the optimisation and its log."""

from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.fields import (
    MAY_CHANGE,
    AsList,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Section,
)


class Train(Section):
    steps: Count | None = None
    """Set one. An epoch draws as many images as there are, variants included."""

    epochs: Positive | None = None
    """Set one. An epoch draws as many images as there are, variants included."""

    lr: NonNegative | None = None
    """The peak rate of AdamW: 5e-4 for `head` and `clap`, 2e-4 for `lora`, 3e-5 for `last:N`, 1e-5 for `full`."""

    image_lr: NonNegative | None = None
    """A rate for one tower. 0 leaves it as it is."""

    text_lr: NonNegative | None = None
    """A rate for one tower. 0 leaves it as it is."""

    warmup: Fraction = 0.1
    """The share of steps over which the rate rises. Half a cosine follows."""

    weight_decay: NonNegative = 0.01
    """Of matrices only: never biases, norms, scale or bias."""

    max_grad_norm: Positive | None = 1.0
    """`null` turns clipping off."""

    batch_size: Annotated[int, Field(ge=2)] = 192
    """Images in a step, over all processes."""

    views: Count = 2
    """Images of each instance in a step."""

    real_share: Fraction = 0.7
    """The chance that a view after the first is a real image, if the instance has one left."""

    micro_batch: Annotated[Count | None, MAY_CHANGE] = None
    """Images that one process passes through the model at once. It changes memory, not the result."""

    augment: bool = False
    """A fresh crop of each image at every step. Images then bypass the cache."""

    shuffle_block: Count = 1000
    """Samples of a stream that each process shuffles at once."""

    checkpoint_activations: Annotated[bool, MAY_CHANGE] = False
    """Recompute activations to save memory."""

    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    """Or `bf16`, or `fp16` on a GPU. It applies to frozen layers too. Weights and the loss stay in fp32."""

    compile: Annotated[bool, MAY_CHANGE] = False
    """Run the trained layers through `torch.compile`."""

    save_every: Annotated[Count, MAY_CHANGE] = 500
    """Steps between checkpoints."""

    save_minutes: Annotated[Positive, MAY_CHANGE] = 15
    """The longest time between checkpoints."""

    interpolate: Annotated[Fraction | Literal["auto"] | None, MAY_CHANGE] = None
    """α: the model is (1 − α) base + α tuned. From 0.4 if each instance has one real image to 0.6 if each has several;
    0.5 for streams. `auto` [chooses it](evaluation.md#choosing-α) on validation data. Changing it needs no
    retraining."""


class Log(Section):
    every: Annotated[Count, MAY_CHANGE] = 1
    """Steps between lines of `log.jsonl`."""

    trackers: Annotated[list[Literal["tensorboard", "wandb", "trackio"]], AsList, MAY_CHANGE] = Field(
        default_factory=list
    )
    """Any of `tensorboard`, `wandb` and `trackio`, each an extra of that name."""

    project: Annotated[str, MAY_CHANGE] = "mmcontent"
    """The trackers' project name."""
