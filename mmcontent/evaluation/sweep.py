"""What each degree of interpolation gains in identity and keeps of zero-shot skill."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.zeroshot import ZeroShotTask

COARSE, FINE = [step / 5 for step in range(6)], [step / 10 for step in range(11)]
TOLERATED_LOSS = 0.01  # of zero-shot accuracy

Point = dict[str, float]


def sweep(
    at: Callable[[float], Model],
    alphas: Sequence[float],
    identity: Sequence[IdentityTask],
    zeroshot: Sequence[ZeroShotTask],
) -> list[Point]:
    """For each α: `identity`, the mean of mAP and caption accuracy, and `zeroshot` accuracy, as means over tasks."""
    points = []
    for alpha in sorted(set(alphas)):
        model, point = at(alpha).remembering(), {"alpha": alpha}
        if found := [task.evaluate(model)["metrics"] for task in identity]:
            point["identity"] = fmean(map(identity_score, found))
        if zeroshot:
            point["zeroshot"] = fmean(task.evaluate(model)["metrics"]["acc1"] for task in zeroshot)
        points.append(point)
    return points


def identity_score(metrics: Mapping[str, float]) -> float:
    return fmean([metrics["map"], metrics.get("text_acc1", metrics["map"])])


def best_alpha(points: Sequence[Point]) -> float:
    """The best at identity among those that keep zero-shot accuracy. The first point is the base, and wins ties."""
    least = points[0].get("zeroshot", 0) - TOLERATED_LOSS - 1e-9
    return max((one for one in points if one.get("zeroshot", 0) >= least), key=lambda one: one["identity"])["alpha"]
