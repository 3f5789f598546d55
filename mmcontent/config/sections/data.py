"""How the training data is read."""

from mmcontent.config.fields import Section


class Columns(Section):
    """Which of the data's columns holds each of ours."""


class Reading(Section):
    """How files become records."""
