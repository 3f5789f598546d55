"""The settings of whitening."""

from mmcontent.config.fields import Count, NonNegative, Section


class Whitening(Section):
    """A closed-form step after training. See [whitening](training.md#whitening)."""

    strength: NonNegative = 1.0
    """The length of the whitened code, relative to the embedding that it joins; 0 for none. More suits search by
    picture, and less suits search by words."""

    dimensions: Count | None = None
    """The size of that code. By default it is an eighth of the embedding's, if the text tower leaves that unused."""
