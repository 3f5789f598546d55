"""The base class of export formats, and their registry."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from mmcontent.encoders.encoder import Encoder
from mmcontent.utils.registry import Registry


@dataclass(frozen=True)
class ExportOptions:
    """What the user asked of an export.

    Attributes:
        source: The run or model, as the user named it.
        towers: The towers to write: "image", "text" or both. An image-only model has only the first.
        is_one_of_two: Whether `towers` leaves out a tower that the model has.
        half: Whether to store the weights in half precision.
        repo: The repository on the hub that the export will be pushed to.
        out: Where the export will lie, once its draft has been verified.
    """

    source: str
    towers: tuple[str, ...] = ("image", "text")
    is_one_of_two: bool = False
    half: bool = False
    repo: str | None = None
    out: Path | None = None

    @property
    def location(self) -> str:
        """What the model card's code loads."""
        return self.repo or "path/to/this/folder"


class ExportOutput(NamedTuple):
    """What an export computes for some images and texts. Each part that is given is compared with the model's.

    Attributes:
        image_embeddings: [images, dim], of any length.
        text_embeddings: [texts, dim], of any length.
        token_ids: [texts, tokens], padded on the right.
        logits: [images, texts].
    """

    image_embeddings: Tensor | None = None
    text_embeddings: Tensor | None = None
    token_ids: Tensor | None = None
    logits: Tensor | None = None


class Exporter(ABC):
    """An export format. A subclass needs only `write`, and gets the model card, safe replacement and pushing.

    Example:
        >>> class StateDict(mmcontent.Exporter):
        ...     def write(self, encoder, folder):
        ...         safetensors.torch.save_model(encoder.library_model, folder / "weights.safetensors")
        >>> mmcontent.export_model("runs/shop", "models/shop", format=StateDict)

    Attributes:
        library: The library that loads the export, for the model card.
        converts_to: "transformers" or "open_clip", to get the model in that library's classes. By default it comes
            in those of its base model.
        merges_adapters: Whether LoRA adapters are merged into the weights first.
        supports_one_tower: Whether `write` obeys `options.towers`. If not, `--tower` is refused.
        supports_half: Whether `write` obeys `options.half`. If not, `--half` is refused.
        supports_style_heads: Whether `mmcontent.load` reads the export, so that style heads are of use beside it.
    """

    library: str | None = None
    converts_to: str | None = None
    merges_adapters = True
    supports_one_tower = False
    supports_half = False
    supports_style_heads = False

    def __init__(self, options: ExportOptions) -> None:
        self.options = options

    def check(self, encoder: Encoder) -> None:  # noqa: B027
        """Raise a `UserError` if the format cannot hold this model. Nothing has been written yet."""

    @abstractmethod
    def write(self, encoder: Encoder, folder: Path) -> None:
        """Write the model into an empty folder.

        Args:
            encoder: The model on the CPU, with α applied. `encoder.library_model` is the library's own module.
            folder: A draft, which takes the place of the output once it has been verified.
        """

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        """Run what `write` wrote, as its users would. Without this, the export is reported as not verified."""
        return ExportOutput()

    def usage(self, encoder: Encoder) -> str | None:
        """Python code that uses the export, for the model card."""
        return None


class NativeExporter(Exporter):
    """The default for a family of the user's: it writes with `save_stock`, and reads back with `load_stock`."""

    def write(self, encoder: Encoder, folder: Path) -> None:
        self.family = type(encoder)
        self.library = encoder.library
        encoder.save_stock(folder)

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        is_open_clip = self.library == "open_clip"
        encoder = self.family.load_stock(f"local-dir:{folder}" if is_open_clip else str(folder))
        return ExportOutput(encoder.encode_image(images), encoder.encode_text(texts) if texts else None)


EXPORTERS: Registry[Exporter] = Registry(
    "export format",
    Exporter,
    {
        "transformers": "mmcontent.export.formats.transformers:TransformersExporter",
        "open_clip": "mmcontent.export.formats.open_clip:OpenClipExporter",
        "onnx": "mmcontent.export.formats.onnx:OnnxExporter",
        "peft": "mmcontent.export.formats.peft:PeftExporter",
        "native": "mmcontent.export.base:NativeExporter",
    },
    extras={"open_clip": "openclip", "onnx": "onnx", "peft": "lora"},
)
