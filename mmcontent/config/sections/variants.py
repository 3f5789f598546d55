"""The settings of variants: how many, by which engine, and their masks, captions and gate."""

from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.fields import MAY_CHANGE, PATH, AsList, Count, Fraction, NonNegative, Section, Text

Mode = Literal["scene", "restyle", "lookalike", "caption"]

VOCABULARIES = {"general": "data/general_edits.yaml", "store": "data/edits.yaml"}


class Variants(Section):
    engine: Annotated[list[str], AsList, Field(min_length=1)] = Field(default=["compose"])
    """What paints the [variants](variants.md): `compose`, `diffusion`, `crops`, [your own](python.md#an-engine)
    as `package.module:Class`, or a list of them that take turns."""

    per_image: Annotated[int, Field(ge=0)] | None = None
    """Variants of each source image; 0 for none. By default each instance is topped up to `enough_views`."""

    enough_views: Count | None = None
    """Without `per_image`, each instance is topped up to this many images. By default that
    [falls](variants.md#large-data) as the number of instances grows."""

    fraction: Fraction = 1.0
    """The share of the source images that get variants."""

    seed: int = 0
    """Runs that share it share their variants, and so the cache."""

    size: Annotated[int, Field(ge=32, le=2048)] = 256
    """A variant's longer side in pixels. Raise it for a model with larger input."""

    vocabulary: Annotated[Text, PATH, MAY_CHANGE] = "general"
    """The [edits](variants.md#edits) to draw from: `general`, `store` or your own file."""

    backgrounds: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """A folder of photos of places, for [real backgrounds](variants.md#real-backgrounds)."""

    prompts: Annotated[int, Field(ge=0)] = 0
    """Augmented [prompts](variants.md#prompts) for each caption of an instance."""

    describe: bool = True
    """A variant's caption names its edit. If not, it is its source's."""

    shards: Annotated[bool, MAY_CHANGE] = False
    """Also write the variants and their sources as WebDataset [shards](variants.md#large-data)."""


class Diffusion(Section):
    generator: Annotated[Text, PATH] = "stable-diffusion-v1-5/stable-diffusion-inpainting"
    """A [diffusers model](variants.md#generators): a hub id or a folder."""

    modes: Annotated[list[Mode], AsList, Field(min_length=1)] = Field(default=["scene"])
    """A list of `scene`, `restyle`, `lookalike` and `caption`."""

    steps: Count | None = None
    """Denoising steps. By default, those of the generator's pipeline."""

    guidance: NonNegative | None = None
    """The guidance scale. By default, that of the generator's pipeline."""

    size: Annotated[int, Field(ge=32, le=2048, multiple_of=8)] | None = None
    """The side of the canvas, rounded down to a multiple of 16. By default, the generator's own."""

    strength: Annotated[float, Field(gt=0, le=1)] = 0.5
    """How far an inpainter's `restyle` departs from the source."""

    negative_prompt: Text | None = None
    """What to steer away from."""

    controlnet: Annotated[Text | None, PATH] = None
    """A ControlNet for Canny edges."""

    controlnet_scale: NonNegative = 0.8
    """The ControlNet's weight."""

    ip_adapter: Annotated[Text | None, PATH] = None
    """A file with `image_encoder/` beside it, as in `h94/IP-Adapter/models/ip-adapter_sd15.safetensors`."""

    ip_adapter_scale: NonNegative = 0.6
    """The IP-Adapter's weight."""

    per_class: Count = 8
    """Objects of each class for `data=words:`."""

    batch_size: Annotated[Count, MAY_CHANGE] = 4
    """Pictures at once on each process. An editor always paints one at a time."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The precision of the generator's weights. `auto` follows `train.precision`."""

    offload: Annotated[bool, MAY_CHANGE] = False
    """Keep on the GPU only the part of the generator that is in use."""


class Gate(Section):
    enabled: bool = True
    """Reject variants whose object changed. See [the gate](variants.md#the-gate)."""

    model: Annotated[Text, PATH] = "facebook/dinov2-small"
    """A DINOv2 or DINOv3 ViT. It also checks automatic masks against an instance's other photos."""

    keep: Annotated[float, Field(ge=0.5, le=1)] = 0.95
    """The share of true composites that its threshold must keep."""

    retries: Annotated[int, Field(ge=0, le=20)] = 2
    """Further tries for a rejected variant."""


class Masks(Section):
    auto: bool = True
    """Ask models for the [mask](variants.md#masks) of an image that has no other."""

    detector: Annotated[Text, PATH] = "google/owlvit-base-patch32"
    """An OWL-ViT or OWLv2 model."""

    segmenter: Annotated[Text, PATH] = "facebook/sam2.1-hiera-tiny"
    """A SAM 2 model."""

    confidence: Fraction = 0.5
    """Below this, an image gets whole-image edits."""


class Captions(Section):
    split: bool = True
    """Find the instance's words in each [caption](variants.md#captions), and treat the other words as style."""

    model: Annotated[Text | None, PATH] = None
    """An instruction-tuned model that rewords captions."""

    rewrites: Annotated[int, Field(ge=0, le=8)] = 2
    """The most rewrites that it adds to a caption."""

    captioner: Annotated[Text | None, PATH] = None
    """An image-to-text model for images with no caption."""
