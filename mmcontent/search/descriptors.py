"""The tensors that describe pictures for scoring: embeddings, patch codes, and mean captions and variants."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, normalize

from mmcontent.encoders.model import Model
from mmcontent.records.record import Record
from mmcontent.utils import distributed
from mmcontent.utils.progress import bar

BATCHES_AT_ONCE = 2  # whose patch tokens are held in memory
GRID = 7
REGIONS = GRID * GRID
MATCHED_REGIONS = 16  # the rest of a picture is taken for background


@dataclass(frozen=True)
class Descriptors:
    """One row for each picture. A part is None if no picture has it.

    Attributes:
        embeddings: Unit vectors, [n, d].
        patches: See `patch_codes`.
        captions: The mean direction of each picture's captions, fp16 [n, d]. Zero where it has none.
        variants: Likewise, of its variants.
    """

    embeddings: Tensor
    patches: Tensor | None = None
    captions: Tensor | None = None
    variants: Tensor | None = None

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> "Descriptors":
        return Descriptors(**{name: part[rows] for name, part in self.parts().items()})

    def parts(self) -> dict[str, Tensor]:
        """The parts that are not None, by name."""
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: part for name, part in named.items() if part is not None}

    def richest_scoring(self) -> str:
        """The scoring that uses all the parts."""
        return "full" if self.patches is not None else "fused" if self.captions is not None else "cosine"

    @classmethod
    def concatenate(cls, blocks: Sequence["Descriptors"]) -> "Descriptors":
        """Join blocks of rows. A block that lacks a part gets zeros for it."""
        examples = {name: part for block in blocks for name, part in block.parts().items()}
        joined = {}
        for name, example in examples.items():
            zero = example.new_zeros(example.shape[1:])
            parts = [block.parts().get(name, zero.expand(len(block), *zero.shape)) for block in blocks]
            # NumPy asks for huge pages, which makes copying a large gallery several times faster.
            joined[name] = torch.from_numpy(np.concatenate([part.numpy(force=True) for part in parts]))
        return cls(**joined)


def describe_images(model: Model, images: Sequence[Any], with_patches: bool) -> Descriptors:
    """The embeddings of images and, if asked for and the model has patch tokens, their patch codes."""
    if not (with_patches and model.has_patches and images):
        return Descriptors(model.embed_images(images))
    mine = distributed.shard(images)
    by_process = distributed.on_all(lambda: list(_describe_in_chunks(model, mine)))
    return Descriptors.concatenate([block for blocks in by_process for block in blocks])


def texts_of(records: Iterable[Record]) -> list[str]:
    """The distinct captions of one picture's records, or else the name of its class."""
    return sorted({text for record in records if (text := record.caption or record.label)})


def describe_captions(model: Model, texts: Sequence[Sequence[str]], template: str) -> Tensor | None:
    """`Descriptors.captions`, from the texts of each picture."""
    if not (any(texts) and model.has_text):
        return None
    embeddings = model.embed_texts([fill(template, text) for own in texts for text in own])
    return _mean_directions(embeddings, [len(own) for own in texts])


def describe_variants(
    model: Model, pictures: Sequence[tuple[Path, str | None]], variants: Iterable[Record]
) -> Tensor | None:
    """`Descriptors.variants`. Records that were not made from one of the pictures are ignored.

    Args:
        pictures: The file of each picture and, if it is a box in that file, its instance.
    """
    by_source: dict[Path, list[Record]] = defaultdict(list)
    for variant in variants:
        if variant.original != variant.image:
            by_source[variant.original.resolve()].append(variant)
    if not by_source:
        return None
    own_variants = [
        dict.fromkeys(one.picture for one in by_source.get(file.resolve(), ()) if instance in (None, one.instance))
        for file, instance in pictures
    ]
    if not any(own_variants):
        return None
    embeddings = model.embed_images([variant for own in own_variants for variant in own])
    return _mean_directions(embeddings, [len(own) for own in own_variants])


def _describe_in_chunks(model: Model, images: Sequence[Any]) -> Iterator[Descriptors]:
    size = BATCHES_AT_ONCE * model.images.batch_size
    with bar("Embedding images", len(images), transient=True) as advance:
        for start in range(0, len(images), size):
            embeddings, tokens = model.embed_with_patches(images[start : start + size])
            yield Descriptors(embeddings, patch_codes(tokens))
            advance(len(embeddings))


def _mean_directions(embeddings: Tensor, counts: list[int]) -> Tensor:
    owners = torch.repeat_interleave(torch.tensor(counts))
    sums = torch.zeros(len(counts), embeddings.shape[1]).index_add_(0, owners, embeddings)
    return normalize(sums, dim=1).half()


def patch_codes(tokens: Tensor) -> Tensor:
    """Pool the tokens to a grid of regions, subtract the picture's mean, and keep the signs.

    A picture's codes depend on that picture alone, so they can be stored. They take under 5 KB for a ViT-B.

    Args:
        tokens: Patch tokens in row-major order, [n, patches, width].

    Returns:
        Packed bits, uint8 [n, REGIONS, width / 8].
    """
    channels = tokens.float().transpose(1, 2)
    side = math.isqrt(channels.shape[2])
    if side * side == channels.shape[2]:
        regions = adaptive_avg_pool2d(channels.unflatten(2, (side, side)), GRID).flatten(2)
    else:
        regions = adaptive_avg_pool1d(channels, REGIONS)
    is_above = regions > regions.mean(dim=2, keepdim=True)
    return torch.from_numpy(np.packbits(is_above.transpose(1, 2).contiguous().numpy(), axis=2))


def patch_similarity(query: Tensor, candidates: Tensor) -> Tensor:
    """A Chamfer similarity: how well the best regions of each picture match a region of the other.

    Args:
        query: One picture's codes, [REGIONS, bytes].
        candidates: Other pictures' codes, [k, REGIONS, bytes].

    Returns:
        A mean of cosines for each candidate, [k]. It is 1 for the same picture.
    """
    cosines = _signs(candidates) @ _signs(query).T / (8 * query.shape[1])
    best_partners = torch.stack([cosines.amax(dim=1), cosines.amax(dim=2)])
    return best_partners.topk(MATCHED_REGIONS, dim=2).values.mean(dim=(0, 2))


def _signs(codes: Tensor) -> Tensor:
    bits = torch.from_numpy(np.unpackbits(codes.numpy(), axis=-1))
    return bits.float().mul_(2).sub_(1)


def fill(template: str, words: str) -> str:
    """Put the words in a template. `str.format` would fail on any other brace."""
    return words.join(template.replace("{c}", "{}").split("{}"))
