"""The one place that decides whether two views are a positive pair, a negative pair, or ignored."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmcontent.utils.devices import to_device
from mmcontent.utils.hashing import stable_hash

NOTHING = 0  # pads a list of ids, and stands for a style that is not known; `stable_hash` never gives it


class View(NamedTuple):
    """One image or text of an instance, with the ids by which the loss relates it to other views.

    Ids are hashes, so they agree across processes.

    Attributes:
        same: Views that share it are positives. It is the instance, or a baseline's class, caption or file.
        instance: The instance.
        near_duplicates: Shared by instances whose source pictures are the same.
        key: Equal for one image drawn twice, and for identical texts.
        content: For a text, its content words. For an image, the content words of every text that is true of it.
        style: Its value of each property that has a style head.
        setting: For a text, the phrases that name its setting. For an image, all such phrases that are true of it.
        is_class_name: Whether it is a text that says no more than its class.
        item: The picture or the words. The loader replaces a picture with its pixels or its cached activations.
        seed: For an image in a batch, the seed of its crop and of its patch dropout.
    """

    same: int
    instance: int
    near_duplicates: int
    key: int
    content: tuple[int, ...] = ()
    style: tuple[int, ...] = ()
    setting: tuple[int, ...] = ()
    is_class_name: bool = False
    item: Any = None
    seed: int = 0


SCALAR_FIELDS = ("same", "instance", "near_duplicates", "key", "is_class_name")
LIST_FIELDS = ("content", "style", "setting")


@dataclass(frozen=True)
class Identities:
    """The ids of a batch of images, or of texts, with an integer tensor for each id that a `View` has.

    Scalar fields have the shape [batch]. The others have the shape [batch, width], padded with `NOTHING`.
    """

    same: Tensor
    instance: Tensor
    near_duplicates: Tensor
    key: Tensor
    is_class_name: Tensor
    content: Tensor
    style: Tensor
    setting: Tensor
    are_texts: bool

    @classmethod
    def of(cls, views: Sequence[View], are_texts: bool, styles: int = 0) -> "Identities":
        """Stack the ids of views. `styles` is the number of style heads, which an empty batch cannot show."""
        tensors = {}
        for name in SCALAR_FIELDS:
            tensors[name] = torch.tensor([int(getattr(one, name)) for one in views], dtype=torch.int64)
        for name in LIST_FIELDS:
            rows = [getattr(one, name) for one in views]
            width = styles if name == "style" else max(map(len, rows), default=0)
            padded = [[*row, *[NOTHING] * (width - len(row))] for row in rows]
            tensors[name] = torch.tensor(padded, dtype=torch.int64).reshape(len(rows), width)
        return cls(are_texts=are_texts, **tensors)

    @classmethod
    def unpack(cls, table: Tensor, widths: Sequence[int], are_texts: bool) -> "Identities":
        """The inverse of `pack`."""
        scalars, *lists = table.split([len(SCALAR_FIELDS), *widths], dim=1)
        tensors = dict(zip(SCALAR_FIELDS + LIST_FIELDS, [*scalars.unbind(dim=1), *lists], strict=True))
        return cls(are_texts=are_texts, **tensors)

    def pack(self, widths: Sequence[int]) -> Tensor:
        """All fields side by side in one tensor, with the lists padded to `widths`."""
        columns = [getattr(self, name)[:, None] for name in SCALAR_FIELDS]
        for name, width, wanted in zip(LIST_FIELDS, self.widths, widths, strict=True):
            columns.append(torch.nn.functional.pad(getattr(self, name), (0, wanted - width)))
        return torch.cat(columns, dim=1)

    @property
    def widths(self) -> list[int]:
        return [getattr(self, name).shape[1] for name in LIST_FIELDS]

    def joined(self, other: "Identities") -> "Identities":
        """These rows, then those of `other`."""
        widths = [max(pair) for pair in zip(self.widths, other.widths, strict=True)]
        return self.unpack(torch.cat([self.pack(widths), other.pack(widths)]), widths, self.are_texts)

    def to(self, device: torch.device) -> "Identities":
        return self.unpack(to_device(self.pack(self.widths), device), self.widths, self.are_texts)

    def __len__(self) -> int:
        return len(self.same)

    def __getitem__(self, rows: slice) -> "Identities":
        return replace(self, **{name: getattr(self, name)[rows] for name in SCALAR_FIELDS + LIST_FIELDS})


class Pairs(NamedTuple):
    """Boolean masks of the shape [rows, columns]. A pair that is in neither is a negative."""

    positive: Tensor
    ignored: Tensor


Relation = Callable[[Identities, Identities], Pairs]


def relate(rows: Identities, columns: Identities) -> Pairs:
    """Relate views by the instance that they show. The table in docs/method.md says the same in words."""
    same = _equal(rows.same, columns.same)
    same_view = _equal(rows.key, columns.key)
    just_as_true = torch.zeros_like(same)
    if rows.are_texts or columns.are_texts:
        for content in rows.content.T:
            just_as_true |= _is_among(content, columns.content)
    if not (rows.are_texts and columns.are_texts):
        share_a_picture = _equal(rows.near_duplicates, columns.near_duplicates)
        just_as_true |= share_a_picture & ~_equal(rows.instance, columns.instance)
    if rows.are_texts != columns.are_texts:
        return Pairs(same, just_as_true & ~same)
    return Pairs(same & ~same_view, same_view | (just_as_true & ~same))


def relate_by_setting(rows: Identities, columns: Identities) -> Pairs:
    """Rank the positives of `relate` between images and texts, in either order.

    A text that names a setting is a positive for the images of its instance that show all of it, and a negative
    for that instance's other images. A bare name is as true of them all, and takes no part.
    """
    if not rows.are_texts:
        positive, ignored = relate_by_setting(columns, rows)
        return Pairs(positive.T, ignored.T)
    names_a_setting = (rows.setting != NOTHING).any(dim=1, keepdim=True)
    counts = relate(rows, columns).positive & names_a_setting
    is_shown = counts
    for phrase in rows.setting.T:
        is_shown = is_shown & (_is_among(phrase, columns.setting) | (phrase[:, None] == NOTHING))
    return Pairs(is_shown, ~counts)


def relate_by_style(index: int, rows: Identities, columns: Identities) -> Pairs:
    """Relate views by their value of one style property. A view whose value is not known takes no part."""
    mine = rows.style[:, index]
    theirs = columns.style[:, index]
    ignored = (mine[:, None] == NOTHING) | (theirs == NOTHING) | _equal(rows.key, columns.key)
    return Pairs(_equal(mine, theirs) & ~ignored, ignored)


def plain_views(
    images: Iterable[Hashable], texts: Iterable[Hashable], captions: Sequence[str] | None, process: int
) -> tuple[list[View], list[View]]:
    """Views of images and of texts, given only the instance of each and, if known, the texts as written."""
    image_instances = [stable_hash(name) for name in images]
    text_instances = [stable_hash(name) for name in texts]
    if captions is None:
        contents = [stable_hash(process, "text", row) for row in range(len(text_instances))]
    else:
        contents = [stable_hash(" ".join(caption.casefold().split())) for caption in captions]
    said_of: dict[int, set[int]] = {}
    of_texts = []
    for instance, content in zip(text_instances, contents, strict=True):
        said_of.setdefault(instance, set()).add(content)
        of_texts.append(View(instance, instance, instance, content, (content,)))
    of_images = [
        View(instance, instance, instance, stable_hash(process, row), tuple(said_of.get(instance, ())))
        for row, instance in enumerate(image_instances)
    ]
    return of_images, of_texts


def _equal(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, None] == columns[None, :]


def _is_among(ids: Tensor, lists: Tensor) -> Tensor:
    """Whether each of `ids` [rows] is in each of the padded `lists` [columns, width]."""
    found = torch.zeros(len(ids), len(lists), dtype=torch.bool, device=ids.device)
    for column in lists.T:
        found |= _equal(ids, column)
    return found & (ids[:, None] != NOTHING)
