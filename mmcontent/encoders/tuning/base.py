from mmcontent.encoders.tuning import TuningMode

__all__ = ["TuningMode"]
