"""The data on which a run is scored."""

from typing import Annotated

from mmcontent.config.fields import MAY_CHANGE, PATH, Count, Section, Text


class Validation(Section):
    queries: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """Photos with `instance` ids, to search with. By default, variants that were kept out of training."""

    gallery: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """The pictures and captions that they search. By default, the other queries."""

    zeroshot: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """Images with classes, to see what skill was kept."""

    every: Annotated[Count | None, MAY_CHANGE] = None
    """Steps between scores in the log. By default only the first and last step are scored."""
