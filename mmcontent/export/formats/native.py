"""Whatever a model's own family saves: the default for a family whose library has no format here."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from mmcontent.encoders.encoder import Encoder
from mmcontent.export.base import Exporter, ExportOutput


class NativeExporter(Exporter):
    """Writes with the encoder's `save_stock`, and reads back with its `load_stock`."""

    def write(self, encoder: Encoder, folder: Path) -> None:
        self.family = type(encoder)
        self.library = encoder.library
        encoder.save_stock(folder)

    def read(self, folder: Path, images: Sequence[Image.Image], texts: Sequence[str]) -> ExportOutput:
        is_open_clip = self.library == "open_clip"
        encoder = self.family.load_stock(f"local-dir:{folder}" if is_open_clip else str(folder))
        return ExportOutput(encoder.encode_image(images), encoder.encode_text(texts) if texts else None)
