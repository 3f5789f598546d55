from typing import Any

from mmcontent.variants.sources import Sources


class VariantMaker:
    def __init__(self, scan: Any, settings: Any) -> None:
        self.sources = Sources(scan, settings)

    def close(self) -> None:
        pass
