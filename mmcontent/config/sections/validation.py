"""The data on which a run is scored."""

from typing import Annotated, Literal

from pydantic import Field

from mmcontent.config.fields import MAY_CHANGE, PATH, Count, Section, Text


class ValidationSettings(Section):
    """The `validation` section of a recipe."""

    queries: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """Photos with `instance` ids, to search with. Give photos of other objects the instance `unknown`. By default,
    the photos that `validation.holdout` or a `split` column keeps out of training, or else held-out variants."""

    gallery: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """The pictures and captions that they search. By default, the other queries; held-out photos of instances that
    were trained on search the training photos."""

    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the data to keep out of training and score on. See [evaluation](evaluation.md#holding-out-data)."""

    holdout_by: Literal["photo", "instance"] = "photo"
    """What `validation.holdout` is a share of: each instance's photos (`photo`), to measure objects that the model
    knows, or whole instances (`instance`), to measure unseen ones."""

    zeroshot: Annotated[Text | None, PATH, MAY_CHANGE] = None
    """Images with classes, to measure zero-shot accuracy before and after training."""

    every: Annotated[Count | None, MAY_CHANGE] = None
    """Steps between scores in the log. By default only the first and last step are scored."""
