"""Choosing the largest micro-batch that fits a GPU, from the activations that the backward pass stores."""

from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from mmcontent.config.schema import TrainingSettings
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.model import Model
from mmcontent.encoders.tower import Tower
from mmcontent.utils import distributed

USABLE = 0.85  # of the free memory; the allocator and the loss take the rest
COPIES = 5  # of each trained weight, yet to come: gradient, two moments, DDP's bucket, and casts
TRANSIENT = 1.5  # a pass also needs room for what it does not keep


def micro_batch(settings: TrainingSettings, student: Encoder, base: Model) -> int:
    """The micro-batch size, which is equal on all processes. On a CPU it is fixed, as larger ones are no faster."""
    device = student.image.device
    if settings.train.micro_batch or device.type != "cuda":
        return settings.train.micro_batch or (256 if settings.trains_no_block else 16)
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info(device)[0] - base.images.device_room() - base.texts.device_room()
    return min(distributed.on_all(lambda: fitting(student, base, free)))


def fitting(student: Encoder, base: Model, free: int) -> int:
    """How many images, each with a text of full length, can train at once in `free` bytes."""
    pair = _row_bytes(student.image, base.images.rows([Image.new("RGB", (32, 32))])[0])
    if base.has_text:
        pair += _row_bytes(student.text, base.texts.rows(["a " * 1000])[0])
    room = USABLE * free - COPIES * sum(weight.nbytes for weight in student.trained_parameters().values())
    count = max(1, int(room / (TRANSIENT * pair)))
    return count - count % 8 if count > 8 else count


def _row_bytes(tower: Tower, row: Tensor) -> float:
    each = _kept(tower, [row] * 3) - _kept(tower, [row] * 2)
    if not tower.recompute:
        return each
    blocks = max(1, len(tower.stages[tower.cut : -2])) if tower.splits else 1
    return each + _row_bytes(replace(tower, recompute=False), row) / blocks  # one block is held at a time


def _kept(tower: Tower, rows: list[Tensor]) -> int:
    storages = {}

    def note(values: Tensor) -> Tensor:
        storages[values.untyped_storage().data_ptr()] = values.untyped_storage()
        return values.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda values: values):
        tower.run_trained(tower.collate(rows))
    return sum(storage.nbytes() for storage in storages.values())
