"""The one place that decides whether two views are a positive pair, a negative pair, or ignored."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from mmcontent.utils.devices import to_device
from mmcontent.utils.hashing import stable_hash

NOTHING = 0  # pads `content`, and stands for a style that is not known; `stable_hash` never gives it


class Identity(NamedTuple):
    """All that the objective knows of one view. Ids are hashes, so they agree across processes."""

    same: int  # views that share this are positives: the instance, or a baseline's class, caption or file
    instance: int
    near_duplicates: int  # shared by instances whose source pictures are the same
    view: int  # equal for one image drawn twice, and for identical texts
    content: tuple[int, ...]  # of a text, its content words; of an image, all that are true of it
    style: tuple[int, ...] = ()  # its value of each property that has a style head


@dataclass(frozen=True)
class Identities:
    """The identities of a batch of images, or of texts. A row holds the four ids, the styles, then the content."""

    table: Tensor
    are_texts: bool
    styles: int = 0

    @classmethod
    def of(cls, identities: Sequence[Identity], are_texts: bool, styles: int = 0) -> "Identities":
        width = max((len(identity.content) for identity in identities), default=0) or 1
        rows = [[*ids, *style, *content, *[NOTHING] * (width - len(content))] for *ids, content, style in identities]
        return cls(torch.tensor(rows, dtype=torch.int64).reshape(len(rows), 4 + styles + width), are_texts, styles)

    @classmethod
    def mixed(cls, images: "Identities", texts: "Identities") -> "Identities":
        """Both kinds in one table, with no content: enough to relate them by style."""
        return replace(images, table=torch.cat([one.table[:, : 4 + one.styles] for one in (images, texts)]))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice) -> "Identities":
        return replace(self, table=self.table[rows])

    def to(self, device: torch.device) -> "Identities":
        return replace(self, table=to_device(self.table, device))


def relate(rows: Identities, columns: Identities) -> tuple[Tensor, Tensor]:
    """Which pairs are positive and which are ignored. All others are negative."""
    same, same_instance, near_duplicates, same_view = (
        rows.table[:, field, None] == columns.table[None, :, field] for field in range(4)
    )
    just_as_true = torch.zeros_like(same)
    if rows.are_texts or columns.are_texts:
        for content in rows.table[:, 4 + rows.styles :].T:
            for other in columns.table[:, 4 + columns.styles :].T:
                just_as_true |= (content[:, None] == other) & (content[:, None] != NOTHING)
    if not (rows.are_texts and columns.are_texts):
        just_as_true |= near_duplicates & ~same_instance
    if rows.are_texts != columns.are_texts:
        return same, just_as_true & ~same
    return same & ~same_view, same_view | (just_as_true & ~same)


def relate_by_style(index: int, rows: Identities, columns: Identities) -> tuple[Tensor, Tensor]:
    """The same for the space of one style property. A view whose value is not known takes no part."""
    mine, theirs = rows.table[:, 4 + index, None], columns.table[None, :, 4 + index]
    ignored = (mine == NOTHING) | (theirs == NOTHING) | (rows.table[:, 3, None] == columns.table[None, :, 3])
    return (mine == theirs) & ~ignored, ignored


def plain_identities(
    images: Iterable[Hashable], texts: Iterable[Hashable], captions: Sequence[str] | None, process: int
) -> tuple[Identities, Identities]:
    """Identities from nothing but each view's instance and, if known, the texts as written."""
    image_instances, text_instances = ([stable_hash(name) for name in names] for names in (images, texts))
    words = [stable_hash(process, "text", row) for row in range(len(text_instances))]
    if captions is not None:
        words = [stable_hash(" ".join(caption.casefold().split())) for caption in captions]
    said: dict[int, dict[int, None]] = {}
    for instance, content in zip(text_instances, words, strict=True):
        said.setdefault(instance, {})[content] = None
    of_images = [
        Identity(one, one, one, stable_hash(process, row), tuple(said.get(one, ())))
        for row, one in enumerate(image_instances)
    ]
    of_texts = [Identity(one, one, one, text, (text,)) for one, text in zip(text_instances, words, strict=True)]
    return Identities.of(of_images, are_texts=False), Identities.of(of_texts, are_texts=True)
