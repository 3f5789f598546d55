"""What a folder of variants holds, and the guard that keeps a user's files in it from harm."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmcontent.utils import distributed
from mmcontent.utils.logging import warn
from mmcontent.utils.outputs import RECEIPT, Inputs, output_folder

TABLES = ("manifest.csv", "verdicts.csv")
WRITES = (*TABLES, "contact_sheet.png", "gate.html", "shards/*")
SCRATCH = ("images", "notes", "verdicts")
STREAM_MARK = "shards/made_from.json"


@contextmanager
def variants_folder(
    folder: Path, command: str, *, inputs: Inputs = (), overwrite: bool = False, is_streamed: bool = False
) -> Iterator[None]:
    """`output_folder` for variants. Copies of streamed shards are only ever added to, so they count as scratch.

    A folder from before there were receipts is taken on, but nothing tells whether its tables were edited.
    So any of them that comes out differently is kept under another name.
    """
    adopt = distributed.on_main(lambda: _is_unreceipted(folder, command))
    tables = [folder / name for name in TABLES if adopt and distributed.is_main() and not overwrite]
    earlier = {path: path.read_bytes() for path in tables if path.is_file()}
    scratch = (*SCRATCH, "shards") if is_streamed else SCRATCH
    with output_folder(
        folder, command, inputs=inputs, overwrite=overwrite, writes=WRITES, scratch=scratch, adopt=adopt
    ):
        try:
            yield
        finally:
            for path, content in earlier.items():
                if not path.exists() or path.read_bytes() != content:
                    copy = path.with_suffix(".earlier.csv")
                    copy.write_bytes(content)
                    warn(f"{path} has changed. What it held is in {copy.name}.")


def _is_unreceipted(folder: Path, command: str) -> bool:
    """Whether the folder holds variants of ours, and no receipt."""
    if (folder / RECEIPT).exists():
        return False
    if (folder / STREAM_MARK).is_file():
        return True
    has_unknown_shards = command != "train" and any(folder.glob("shards/*"))
    has_notes = any(folder.glob(f"notes/{'[0-9a-f]' * 20}.*.json"))
    return (has_notes or (command == "train" and any(folder.glob("shards/*")))) and not has_unknown_shards
