from mmcontent.export.folder import CARD_FILE

__all__ = ["CARD_FILE"]
