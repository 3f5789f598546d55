from mmcontent.encoders.names import hub_id, public_name

__all__ = ["hub_id", "public_name"]
