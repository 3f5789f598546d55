"""Loading the models that help to make variants: the gate's, the masks' and the captions'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from safetensors import SafetensorError

from mmcontent.encoders.hf import quiet
from mmcontent.encoders.loading import best_device
from mmcontent.utils.errors import UserError, first_line


@contextmanager
def loading(key: str, name: str, otherwise: str) -> Iterator[None]:
    """Turn a failure to load the model that a recipe key names into a message that says how to do without."""
    try:
        with quiet():
            yield
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"Cannot load {key}={name}: {first_line(error)}. Check the id or folder and your connection, {otherwise}."
        ) from None


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """In fp32 on the best device, from safetensors, with no remote code and no weight left random."""
    model, report = kind.from_pretrained(
        name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval().requires_grad_(False).to(best_device())
