"""The simulator: mix latents beyond recognition, train an encoder on positive pairs, and see which it got back."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.preprocessing import scale
from torch import Tensor, nn

from mmcontent.study.latents import Process
from mmcontent.training.optimizers import schedule
from mmcontent.utils.devices import to_device
from mmcontent.utils.progress import bar

MIXING_LAYERS, MIXING_DRAWS, WELL_CONDITIONED = 3, 25_000, 0.001
SCORED = 2000  # points to fit a regression on, and as many to score it


class Size(NamedTuple):
    width: int | None  # None gives the papers' widths, which are multiples of the input's
    batch: int
    steps: int
    rate: float
    is_short: bool  # then the rate decays, and two encoders get help to find each other


SIZES = {"cpu": Size(128, 512, 6000, 3e-3, True), "published": Size(None, 6144, 300_000, 1e-4, False)}


def mixing(size: int, rng: np.random.Generator) -> nn.Module:
    """An invertible network of well-conditioned layers."""
    draws = rng.uniform(-1, 1, (MIXING_DRAWS, size, size))
    draws /= np.linalg.norm(draws, axis=1, keepdims=True)
    best = np.argsort(np.linalg.cond(draws))[: round(WELL_CONDITIONED * MIXING_DRAWS)]
    layers: list[nn.Module] = []
    for matrix in draws[rng.choice(best, MIXING_LAYERS, replace=False)]:
        linear = nn.Linear(size, size, bias=False)
        linear.weight = nn.Parameter(torch.tensor(matrix, dtype=torch.float32), requires_grad=False)
        layers += [linear, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


def simulate(process: Process, size: Size, seed: int, device: torch.device, title: str) -> dict[str, float]:
    """R² of each block of the latents, from the encoder's output."""
    is_helped = size.is_short and process.modalities > 1
    rate = size.rate * (3 if is_helped else 1)  # whitened inputs bear it
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        rng = np.random.default_rng(seed)
        sides = [_side(process, size, rng, is_helped).to(device) for _ in range(process.modalities)]

    def encode(side: int, latents: Tensor) -> Tensor:
        points = sides[side % len(sides)](to_device(latents, device))
        return nn.functional.normalize(points) if process.on_sphere else points

    trained = [weight for side in sides for weight in side.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, fused=True)
    with bar(title, size.steps, transient=True) as advance:
        for step in range(size.steps):
            optimizer.param_groups[0]["lr"] = rate * (schedule(step, size.steps, 0.05) if size.is_short else 1)
            optimizer.zero_grad()
            pair = [encode(*one) for one in enumerate(process.pairs(size.batch))]
            spread = sum(map(_flatness, pair)) / 2 if is_helped and 2 * step < size.steps else 0
            (_loss(process, *pair) + spread).backward()
            optimizer.step()
            advance()
    with torch.no_grad():
        seen = [(encode(side, one).cpu(), one) for side, one in enumerate(process.pairs(2 * SCORED)[: len(sides)])]
    figures = {
        f"{name}_r2": float(np.mean([r2(points, latents[:, block], process.on_sphere) for points, latents in seen]))
        for name, block in process.blocks.items()
    }
    if style := process.blocks.get("style"):
        latents = seen[0][1]
        figures["style_from_content_r2"] = r2(latents[:, process.blocks["content"]], latents[:, style])
    return figures


def r2(points: Tensor, targets: Tensor, linear: bool = False) -> float:
    """Fitted on one half and scored on the other, by kernel ridge regression unless `linear`."""
    inputs, outputs, half = scale(points.double().numpy()), scale(targets.double().numpy()), len(points) // 2
    regression = LinearRegression()
    if not linear:
        grid = {"alpha": [1e-2, 1], "gamma": [0.03, 0.2]}
        regression = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=ShuffleSplit(1, test_size=0.4, random_state=0))
    return float(r2_score(outputs[half:], regression.fit(inputs[:half], outputs[:half]).predict(inputs[half:])))


def _side(process: Process, size: Size, rng: np.random.Generator, whitens: bool) -> nn.Module:
    """From latents through their observation to the encoder's output."""
    hidden = [size.width] * 4 if size.width else [process.size * times for times in (10, 50, 50, 50, 50, 10)]
    widths = pairwise([process.size, *hidden, process.outputs])
    layers = [layer for shape in widths for layer in (nn.Linear(*shape), nn.LeakyReLU())]
    mix = mixing(process.size, rng)
    whitening = [_whitening(mix(process.pairs(10 * SCORED)[0]))] if whitens else []
    return nn.Sequential(mix, *whitening, *layers[:-1])


def _whitening(observed: Tensor) -> nn.Module:
    variances, axes = torch.linalg.eigh(observed.T.cov())
    layer = nn.Linear(len(axes), len(axes)).requires_grad_(False)
    layer.weight.copy_((axes / variances.sqrt()).T)
    layer.bias.copy_(-layer.weight @ observed.mean(dim=0))
    return layer


def _flatness(points: Tensor) -> Tensor:
    """0 if the points spread alike in all directions. Two encoders otherwise drop one early, and never regain it."""
    covariance = points.T.cov()
    return -torch.logdet(covariance / covariance.diagonal().mean())


def _loss(process: Process, first: Tensor, second: Tensor) -> Tensor:
    """InfoNCE on dot products on the sphere, and else on squared distances."""

    def one_way(anchors: Tensor, others: Tensor) -> Tensor:
        if process.on_sphere:
            logits = (process.concentration * anchors) @ others.T
        else:  # an anchor's own squared length is the same in all its logits, and drops out
            logits = torch.addmm(-others.square().sum(dim=1), 2 * anchors, others.T)
        return nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device))

    return one_way(first, second) if process.modalities == 1 else (one_way(first, second) + one_way(second, first)) / 2
