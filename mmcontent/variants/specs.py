from mmcontent.variants.engines.base import VariantSpec  # noqa: F401
