"""The settings of the optimisation, the whitening after it, and its log."""

from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.fields import MAY_CHANGE, AsList, Count, Fraction, NonNegative, Positive, Section


class Train(Section):
    """The optimisation."""

    steps: Count | None = None
    """Steps of the optimizer. Set this or `train.epochs`. See [defaults](training.md#defaults)."""

    epochs: Positive | None = None
    """An epoch draws as many images as there are, variants included."""

    lr: NonNegative | None = None
    """The peak learning rate of AdamW. See [defaults](training.md#defaults)."""

    text_lr: Positive | None = None
    """The text tower's learning rate, if it is not `train.lr`."""

    warmup: Fraction = 0.1
    """The share of steps over which the rate rises. Half a cosine follows."""

    weight_decay: NonNegative = 0.01
    """Weight decay, of matrices only: never of biases, norms or the logit scale."""

    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this norm. `null` turns clipping off."""

    batch_size: Annotated[int, Field(ge=2)] = 96
    """Images in a step, over all processes. Images that are only negatives come on top."""

    views: Count = 2
    """Images of each instance in a step."""

    micro_batch: Annotated[Count | None, MAY_CHANGE] = None
    """Images that one process passes through the model at once. It changes memory, not the result. By default,
    what a GPU holds; on a CPU 256 for `head`, else 16."""

    patch_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of each image's patch tokens that the trained layers do not see.
    See [defaults](training.md#defaults)."""

    workers: Annotated[Annotated[int, Field(ge=0)] | None, MAY_CHANGE] = None
    """The data loader's worker processes, for each training process. By default up to 8 beside a GPU, else none."""

    augment: bool = False
    """Take a fresh crop of each image at every step. Images then bypass the cache. In Python this is `augment=`, which
    also takes your own function."""

    shuffle_block: Count = 1000
    """Samples of a stream that each process shuffles at once."""

    checkpoint_activations: Annotated[bool, MAY_CHANGE] = False
    """Recompute activations to save memory."""

    precision: Annotated[Literal["auto", "fp32", "bf16", "fp16"], MAY_CHANGE] = "auto"
    """`auto` is the launcher's `--mixed_precision`, or else the fastest on the device. `fp32` is for exact work; `fp16`
    needs a GPU. Weights and the loss always stay in fp32."""

    compile: Annotated[bool, MAY_CHANGE] = False
    """Run the trained layers through `torch.compile`."""

    save_every: Annotated[Count, MAY_CHANGE] = 500
    """Steps between checkpoints. One is also saved every 15 minutes."""

    interpolate: Annotated[Fraction | Literal["auto"] | None, MAY_CHANGE] = None
    """α: the model is (1 − α) base + α tuned. See [defaults](training.md#defaults).
    `auto` [chooses it](evaluation.md#choosing-α) on validation data. Changing it needs no retraining."""


class Whitening(Section):
    """A closed-form step after training. See [whitening](training.md#whitening)."""

    strength: NonNegative = 1.0
    """The length of the whitened code, relative to the embedding that it joins; 0 for none. More suits search by
    picture, and less suits search by words."""

    dimensions: Count | None = None
    """The size of that code. By default it is an eighth of the embedding's, if the text tower leaves that unused."""


class Log(Section):
    """Where the metrics of each step go."""

    trackers: Annotated[list[Literal["tensorboard", "wandb", "trackio"]], AsList, MAY_CHANGE] = Field(
        default_factory=list
    )
    """Any of `tensorboard`, `wandb` and `trackio`, each an extra of that name."""

    project: Annotated[str, MAY_CHANGE] = "mmcontent"
    """The trackers' project name."""
