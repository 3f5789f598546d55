"""Loading the models that help to make variants: the gate's, the masks' and the captions'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmcontent.encoders.hf_loading import LOADING_ERRORS, load_weights, quiet, whole_on_every_rank
from mmcontent.encoders.loading import best_device
from mmcontent.utils.errors import UserError, first_line


@contextmanager
def loading(key: str, name: str, otherwise: str) -> Iterator[None]:
    """Turn a failure to load the model that a recipe key names into a message that says how to do without."""
    try:
        with quiet(), whole_on_every_rank():
            yield
    except LOADING_ERRORS as error:
        raise UserError(
            f"Cannot load {key}={name}: {first_line(error)}. Check the id or folder and your connection, {otherwise}."
        ) from None


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """A frozen model of the transformers class `kind`, on the best device. Run it under `devices.inference`."""
    return load_weights(kind, name, **options).to(best_device())
