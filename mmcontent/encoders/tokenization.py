"""Checking tokenizers, and telling them apart by what they do: their files change with each library version."""

from collections.abc import Callable, Collection, Mapping

from torch import Tensor

from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest

# Stored runs and galleries hold hashes of these texts' tokens, so they must never change.
PROBES = (
    "a photo of a red mug on the table",
    "A Photo of the RED Mug.",
    "  two   spaces, a hyphen-ated word_pair & (brackets)! 1234567 ",
    "Crème brûlée, Straße, 東京",
    "unrecognisable photomicrographs of interchangeable thermostats",
    "a very long caption " * 200,
)


def tokenizer_identity(tokenize: Callable[[str], Tensor], vocabulary: Mapping[str, int]) -> str:
    """A hash of the vocabulary, and of how some texts are cleaned, split, padded and cut."""
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    return digest(tokens, [tokenize(text).tolist() for text in PROBES])


def require_usable_tokenizer(
    name: str, vocabulary: Mapping[str, int], table_rows: int, special_ids: Collection[int]
) -> None:
    """Refuse the empty tokenizer that transformers makes where files are missing, and one of another model."""
    if len(vocabulary) <= len(set(special_ids)) + 2:  # some classes start with a mark for spaces
        raise UserError(f"{name} has no tokenizer files, so all texts would look alike. Copy in the model's own.")
    needed = max(vocabulary.values()) + 1
    if needed > table_rows:
        raise UserError(
            f"The tokenizer of {name} has {needed:,} tokens, and the model has embeddings for {table_rows:,}. "
            "Put the model's own tokenizer back."
        )
