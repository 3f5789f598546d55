from mmcontent.encoders.tuning import TUNING_MODES, require_modes

__all__ = ["TUNING_MODES", "require_modes"]
