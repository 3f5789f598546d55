from mmcontent.variants.engines.base import ENGINES, engine_names  # noqa: F401
