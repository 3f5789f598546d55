"""Images that have no file of their own."""

from abc import ABC, abstractmethod

from PIL import Image


class LazyImage(ABC):
    """An image that is read from a shard, or painted, when it is needed. A loader's worker may do that."""

    @property
    @abstractmethod
    def cache_key(self) -> str:
        """A hash of everything that shapes the pixels."""

    @abstractmethod
    def load(self) -> Image.Image:
        """The pixels, in RGB."""
