from mmcontent.variants.engines.crops import random_crop as augmented_view  # noqa: F401
