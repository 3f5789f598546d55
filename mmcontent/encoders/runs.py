from mmcontent.encoders.loading import LOADED_MODEL, start_run

__all__ = ["LOADED_MODEL", "start_run"]
