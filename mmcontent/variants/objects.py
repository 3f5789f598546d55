from mmcontent.variants.generation import generate_objects  # noqa: F401
