"""The order in which to review answers: uncertainty sampling (Settles, "Active Learning Literature Survey", 2009)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mmcontent.utils.errors import UserError

ORDERS = ("margin", "score", "diverse")
DEFAULT_ORDER = "margin"


def review_order(
    answers: Sequence[Mapping[str, Any]], threshold: float | None = None, order: str = DEFAULT_ORDER
) -> list[int]:
    """The indices of the answers that have a guess, least certain first.

    Args:
        answers: What `identify` returns.
        threshold: If there is one, a score near it is as uncertain as a small margin.
        order: "margin" goes by the lead over the runner-up, and "score" by the best score. "diverse" takes the
            smallest margin of each guess, then the second smallest of each, and so on.
    """
    if order not in ORDERS:
        raise UserError(f"There is no order '{order}'. Use {', '.join(ORDERS)}.")
    certainties = {
        index: answer["score"] if order == "score" else _certainty(answer, threshold)
        for index, answer in enumerate(answers)
        if answer["guess"] is not None
    }
    indices = sorted(certainties, key=certainties.__getitem__)
    if order != "diverse":
        return indices
    seen: Counter[str] = Counter()
    turns = {}
    for index in indices:
        turns[index] = seen[answers[index]["guess"]]
        seen[answers[index]["guess"]] += 1
    return sorted(indices, key=turns.__getitem__)


def _certainty(answer: Mapping[str, Any], threshold: float | None) -> float:
    """How far a score would have to move to change the answer."""
    margin = answer["score"] if answer["margin"] is None else answer["margin"]
    if threshold is None:
        return margin
    lead = answer["score"] - threshold
    return min(margin, lead) if lead > 0 else -lead
