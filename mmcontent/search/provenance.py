"""Whether a gallery file was made by the model that is about to search it."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.search.storage import Contents
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import file_digest
from mmcontent.utils.logging import warn

MIN_COSINE = 0.995  # of one picture embedded twice, on any device and in any precision
MAX_ROWS_TRIED = 100
FIX = "Use the same, or embed into a new file."


def require_same_model(path: Path, contents: Contents, model: Model, embed: Callable[[Path], Tensor]) -> None:
    """Refuse other weights, other preprocessing or another tokenizer.

    Format 1 names only the weights, and a file that another tool rewrote may name nothing. For those, one of
    the pictures is embedded again with `embed`.
    """
    metadata = contents.metadata
    if metadata is None:
        if not _reproduces(contents, embed):
            raise UserError(
                f"{path} has lost the metadata that names its model, projections and threshold, as when another tool "
                "rewrites it, and this model could not be shown to give its embeddings. Embed the data again."
            )
        warn(f"{path} has lost its metadata, and with it any threshold. This model gives its embeddings.")
    elif "identity" in metadata:
        if metadata["identity"] != model.identity:
            raise UserError(
                f"{path} holds another model's embeddings, or another space's: the weights, the preprocessing or the "
                f"tokenizer differ. {FIX}"
            )
    elif metadata["model"] != model.encoder.fingerprint():
        raise UserError(f"{path} holds another model's embeddings, or another space's. {FIX}")
    elif _reproduces(contents, embed) is False:
        raise UserError(f"{path} was embedded with other preprocessing than this model has. {FIX}")


def _reproduces(contents: Contents, embed: Callable[[Path], Tensor]) -> bool | None:
    """None if none of the pictures is there, unchanged, to try."""
    for row, stored in zip(
        contents.rows[:MAX_ROWS_TRIED], contents.descriptors.embeddings[:MAX_ROWS_TRIED], strict=True
    ):
        image = Path(row["image"])
        if image.is_file() and row.get("digest") in (None, file_digest(image)):
            fresh = embed(image)[0]
            return fresh.shape == stored.shape and bool(fresh @ stored > MIN_COSINE)
    return None
