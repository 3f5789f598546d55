from mmcontent.estimate import estimate_default_run  # noqa: F401
