"""The names that users give for models and tuning modes."""

import re
from pathlib import Path
from typing import TypeVar

from mmcontent.utils.registry import Registry

T = TypeVar("T")

LOCAL_OPEN_CLIP = "open_clip:local-dir:"
PUBLIC_NAME = re.compile(r"(?:open_clip:(?:hf-hub:)?|hf:|world:|tiny:)?\w[\w.:@-]*(?:/\w[\w.:@-]*)?")
LOCAL_FILE = re.compile(r"\.(tar|[ct]sv|parquet|jsonl?|xlsx|safetensors|bin|pth?)$")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def split_name(registry: Registry[T], name: str) -> tuple[type[T], str]:
    """The class that `NAME:REST` or `package.module:Class:REST` names, and the rest, which may be empty."""
    first, _, rest = name.partition(":")
    if first in registry.names() or not rest:
        return registry.get(first), rest
    second, _, rest = rest.partition(":")
    return registry.get(f"{first}:{second}"), rest


def local_folder(name: str | Path) -> Path | None:
    """The folder that a model's name points to, if it is one on this machine."""
    path = Path(str(name).removeprefix(LOCAL_OPEN_CLIP)).expanduser()
    return path.resolve() if str(name) and path.is_dir() else None


def checkpoint_file(name: str | Path) -> Path | None:
    """The file in a name of the form `open_clip:ARCH:FILE`."""
    path = Path(str(name).split(":", 2)[-1]).expanduser()
    return path.resolve() if str(name).startswith("open_clip:") and path.is_file() else None


def hub_id(name: str | Path) -> str | None:
    """The repository that a model's name points to, if it is one on the hub."""
    repo = str(name).removeprefix("open_clip:hf-hub:")
    return repo if HUB_ID.fullmatch(repo) and public_name(repo) else None


def public_name(name: str) -> str | None:
    """The name if it may be published: a hub id or a built-in name. A path or an address could reveal too much."""
    is_local = LOCAL_FILE.search(name) or "local-dir" in name
    return name if PUBLIC_NAME.fullmatch(name) and not is_local and not Path(name).exists() else None


def absolute_name(name: str | Path) -> str:
    """The name, such that it means the same model from any working directory."""
    if file := checkpoint_file(name):
        return f"open_clip:{str(name).split(':')[1]}:{file}"
    folder = local_folder(name)
    if folder is None:
        return str(name)
    return f"{LOCAL_OPEN_CLIP}{folder}" if str(name).startswith(LOCAL_OPEN_CLIP) else str(folder)
