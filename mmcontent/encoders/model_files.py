from mmcontent.encoders.hub import find_file

__all__ = ["find_file"]
