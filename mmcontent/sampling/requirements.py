"""Refusing data from which the loss could learn nothing, or the wrong thing."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from mmcontent.config.sections.objective import Objective, Positives
from mmcontent.losses.relations import NOTHING
from mmcontent.records.record import Record
from mmcontent.sampling.views import View
from mmcontent.utils.errors import UserError


def require_two_groups(name: str, records: Sequence[Record], positives: Positives) -> None:
    """There must be two things to tell apart."""
    groups: dict[str, set[Any]] = {
        "instance": {record.instance for record in records},
        "class": {record.label for record in records} - {None},
        "caption": {record.caption for record in records} - {None},
        "image": {record.source or record.image for record in records},
    }
    if len(groups[positives]) < 2:
        raise UserError(
            f"{name} has {'only one' if groups[positives] else 'no'} {positives}, and "
            f"objective.positives={positives} needs two to tell apart. Add more."
        )


def require_same_objects(modes: Collection[str | None], positives: Positives) -> None:
    """Variants that are to be positives for an instance must show it."""
    if "caption" in modes and positives in ("instance", "image"):
        raise UserError(
            "Variants of the mode 'caption' show other objects than their source, so they are no positives for it. "
            "Set objective.positives=caption, which is the StableRep baseline."
        )


def require_positives(name: str, views: Sequence[View], objective: Objective, views_each: int, is_fresh: bool) -> None:
    """Some term of the loss must find a positive pair."""
    has_several = is_fresh or max(Counter(view.group for view in views).values()) > 1
    has_pairs = objective.positives in ("class", "caption") or (views_each > 1 and has_several)
    has_texts = any(view.captions for view in views)
    terms = [
        objective.image_image and has_pairs,
        objective.image_text and has_texts,
        objective.text_text and has_texts and has_pairs,
        objective.bank and has_several,
        objective.terms,
    ]
    if not any(terms):
        raise UserError(
            f"With these settings {name} gives no positive pair to learn from. "
            "Add captions, or allow variants and keep train.views at 2 or more."
        )


def require_styles(records: Sequence[Record], views: Sequence[View], properties: Sequence[str]) -> None:
    """Each style head must have two values to tell apart."""
    for index, name in enumerate(properties):
        if len({view.identity.style[index] for view in views} - {NOTHING}) < 2:
            known = ", ".join(dict.fromkeys(one for record in records for one in record.style)) or "none"
            raise UserError(
                f"style.properties names '{name}', but the images show fewer than two values of it. "
                f"Add a column style.{name}, or name a property that they have: {known}."
            )
