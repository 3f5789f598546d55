from mmcontent.export.base import EXPORTERS

__all__ = ["EXPORTERS"]
