"""Which names may be published. A path or an address may give away a user, a host or a signature."""

import re
from pathlib import Path

PUBLIC_NAME = re.compile(r"(?:open_clip:(?:hf-hub:)?|hf:|world:|tiny:)?\w[\w.:@-]*(?:/\w[\w.:@-]*)?")
DATA_FILE = re.compile(r"\.(tar|[ct]sv|parquet|jsonl?|xlsx)$")
HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")


def public_name(name: str) -> str | None:
    """The name if it is a hub id or a built-in name, and else None."""
    if not PUBLIC_NAME.fullmatch(name) or DATA_FILE.search(name) or "local-dir" in name or Path(name).exists():
        return None
    return name


def hub_id(name: str) -> str | None:
    """The repository that a model's name refers to, if any."""
    repo = name.removeprefix("open_clip:hf-hub:")
    return repo if public_name(name) and HUB_ID.fullmatch(repo) else None
