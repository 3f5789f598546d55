"""Identity and zero-shot scores at each degree of interpolation α (WiSE-FT, Wortsman et al., 2022)."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from mmcontent.encoders.model import Model
from mmcontent.evaluation.identity import IdentityTask
from mmcontent.evaluation.zeroshot import ZeroShotTask

COARSE = [step / 5 for step in range(6)]
FINE = [step / 10 for step in range(11)]
TOLERATED_LOSS = 0.01  # of zero-shot accuracy

Point = dict[str, float]


def sweep_alphas(
    model_at: Callable[[float], Model],
    alphas: Sequence[float],
    identity: Sequence[IdentityTask],
    zeroshot: Sequence[ZeroShotTask],
    scoring: str,
) -> list[Point]:
    """For each α in rising order: `alpha`, and the mean `identity` score and `zeroshot` top-1 where there are tasks."""
    points = []
    for alpha in sorted(set(alphas)):
        model = model_at(alpha).remembering()
        point = {"alpha": alpha}
        if identity:
            found = [task.score(model, scoring, brief=True).metrics for task in identity]
            point["identity"] = fmean(identity_score({key: one[key].value for key in one}) for one in found)
        if zeroshot and model.has_text:
            point["zeroshot"] = fmean(task.score(model, brief=True).overall["acc1"].value for task in zeroshot)
        points.append(point)
    return points


def identity_score(metrics: Mapping[str, float]) -> float:
    """The mean of mAP and caption top-1, or mAP alone where there are no captions."""
    return fmean([metrics["map"], metrics.get("text_acc1", metrics["map"])])


def best_alpha(points: Sequence[Point]) -> float:
    """The best at identity among those that keep zero-shot accuracy. The first point is the base, and wins ties."""
    least = points[0].get("zeroshot", 0) - TOLERATED_LOSS - 1e-9
    return max((one for one in points if one.get("zeroshot", 0) >= least), key=lambda one: one["identity"])["alpha"]
