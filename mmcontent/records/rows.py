"""A row: the non-empty cells of one record as strings, under our column names. Nothing is ever converted."""

from collections.abc import Mapping, Sequence

from mmcontent.utils import limits
from mmcontent.utils.errors import UserError

Row = dict[str, str]

OTHER_NAMES = {
    **dict.fromkeys(("filepath", "file_name", "filename", "file_path", "image_path"), "image"),
    **dict.fromkeys(("title", "text"), "caption"),
}


def column_names(names: Sequence[str], renamed: Mapping[str, str] | None = None) -> list[str]:
    """Our names for these columns. `renamed` has the user's say; another tool's name counts where ours is absent."""
    cleaned = [name.lstrip("\ufeff").strip().lower() for name in names]
    if renamed:
        cleaned = [renamed.get(name, "" if name in renamed.values() else name) for name in cleaned]
    joined = [name.replace(" ", "_") for name in cleaned]
    for theirs, ours in OTHER_NAMES.items():
        if theirs in joined and ours not in cleaned:
            cleaned[joined.index(theirs)] = ours
    return cleaned


def as_row(values: Mapping[str, object], where: str, renamed: Mapping[str, str] | None = None) -> Row:
    """A row from typed values, where `{"style": {"light": "dim"}}` may stand for `style.light`."""
    row: Row = {}
    for name, value in zip(column_names(list(values), renamed), values.values(), strict=True):
        if name in ("content", "style") and isinstance(value, dict):
            row |= as_row({f"{name}.{key}": inner for key, inner in value.items()}, where)
        elif isinstance(value, list | dict):
            if name in ("image", "caption", "instance", "class", "mask", "domain"):
                raise UserError(f"{where}: '{name}' holds several values. Write one row for each.")
            _require_shallow(value, where, limits.NESTING)
        elif name and value is not None and str(value).strip():
            row[name] = str(value).strip()
    return row


def _require_shallow(value: object, where: str, levels: int) -> None:
    if isinstance(value, list | dict):
        if not levels:
            raise UserError(f"{where}: nested deeper than {limits.NESTING} levels. Remove that column.")
        for inner in value.values() if isinstance(value, dict) else value:
            _require_shallow(inner, where, levels - 1)
