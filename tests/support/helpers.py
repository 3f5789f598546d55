import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from mmcontent import Callback, train
from mmcontent.config.settings import build_recipe
from mmcontent.records.reading import read_records


def words(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def recipe(settings=None):
    return build_recipe({"data": "unused", "output": "unused"} | (settings or {}))


def weights(run):
    return load_file(Path(run) / "weights.safetensors")


def assert_same_weights(first, second, atol=0.0):
    torch.testing.assert_close(weights(first), weights(second), atol=atol, rtol=0)


def log_of(run):
    return [json.loads(line) for line in (Path(run) / "log.jsonl").read_text().splitlines()]


def noise_image(seed, size=(37, 53)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8))


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            content = content.encode() if isinstance(content, str) else content
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def write_shards(folder, sizes, corrupt=()):
    """Shards of captioned objects with no ids. Every other sample holds a second view."""
    records = iter(enumerate(read_records(f"world:train:{sum(sizes)}")))
    for shard, size in enumerate(sizes):
        members = {}
        for _ in range(size):
            index, record = next(records)
            members[f"{index}.png"] = b"not a picture" if index in corrupt else record.image.read_bytes()
            members[f"{index}.txt"] = record.caption
            if index % 2 and index not in corrupt:
                turned = io.BytesIO()
                Image.open(record.image).rotate(30).convert("RGB").save(turned, "JPEG")
                members[f"{index}.turned.jpg"] = turned.getvalue()
                members[f"{index}.turned.json"] = json.dumps(
                    {"caption": f"{record.caption}, tilted", "style": {"pose": "tilted"}}
                )
        write_tar(folder / f"shard-{shard:02}.tar", members)
    return f"{folder}/shard-{{00..{len(sizes) - 1:02}}}.tar"


class FailAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_before_update(self, trainer):
        if trainer.step == self.step:
            raise ZeroDivisionError


def interrupt(settings, at, **parts):
    """Train until `at` steps are taken, and then crash."""
    with pytest.raises(ZeroDivisionError):
        train(settings, callbacks=[FailAt(at)], **parts)


def losses_of(run):
    return [entry["loss"] for entry in log_of(run) if "loss" in entry]
