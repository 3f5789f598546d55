"""The export formats, by name."""

from mmcontent.export.base import Exporter
from mmcontent.utils.registry import Registry

EXPORTERS: Registry[Exporter] = Registry(
    "export format",
    Exporter,
    {
        "transformers": "mmcontent.export.formats.transformers:TransformersExporter",
        "open_clip": "mmcontent.export.formats.open_clip:OpenClipExporter",
        "onnx": "mmcontent.export.formats.onnx:OnnxExporter",
        "peft": "mmcontent.export.formats.peft:PeftExporter",
        "native": "mmcontent.export.formats.native:NativeExporter",
    },
    extras={"open_clip": "openclip", "onnx": "onnx", "peft": "lora"},
)
