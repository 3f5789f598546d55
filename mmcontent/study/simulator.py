"""The simulator: mix latents with an invertible network, train an encoder on pairs, and score what it recovers."""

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

from mmcontent.study.latents import LatentProcess
from mmcontent.training.optimizers import schedule
from mmcontent.utils.devices import seeded, to_device
from mmcontent.utils.progress import bar

MIXING_LAYERS = 3
MIXING_CANDIDATES = 25_000  # random matrices, of which the best conditioned are used
MIXING_SHARE_KEPT = 0.001
PROBE_POINTS = 2000  # to fit a regression on, and as many to score it
WARMUP = 0.05


class SimulationSize(NamedTuple):
    """The scale of a simulation.

    Attributes:
        width: Of the encoder's hidden layers. None gives the papers' widths, which are multiples of the input's.
        is_short: A short run decays its learning rate. With two modalities it also whitens its inputs, triples the
            rate and at first penalises anisotropy, or else the encoders lose a dimension early and never regain it.
    """

    width: int | None
    batch_size: int
    steps: int
    lr: float
    is_short: bool


SIZES = {
    "cpu": SimulationSize(width=128, batch_size=512, steps=6000, lr=3e-3, is_short=True),
    "published": SimulationSize(width=None, batch_size=6144, steps=300_000, lr=1e-4, is_short=False),
}


def mixing_network(dim: int, rng: np.random.Generator) -> nn.Module:
    """A frozen invertible network of well-conditioned layers, which turns latents into observations."""
    candidates = rng.uniform(-1, 1, (MIXING_CANDIDATES, dim, dim))
    candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
    best = np.argsort(np.linalg.cond(candidates))[: round(MIXING_SHARE_KEPT * MIXING_CANDIDATES)]
    layers: list[nn.Module] = []
    for matrix in candidates[rng.choice(best, MIXING_LAYERS, replace=False)]:
        linear = nn.Linear(dim, dim, bias=False)
        linear.weight = nn.Parameter(torch.tensor(matrix, dtype=torch.float32), requires_grad=False)
        layers += [linear, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


def simulate(
    process: LatentProcess, size: SimulationSize, seed: int, device: torch.device, title: str
) -> dict[str, float]:
    """Train on the process's pairs, and return the R² of each block of latents from the encoder's output."""
    is_stabilised = size.is_short and process.modalities > 1
    peak_lr = 3 * size.lr if is_stabilised else size.lr
    with seeded(seed):
        rng = np.random.default_rng(seed)
        networks = [_mix_and_encode(process, size, rng, is_stabilised).to(device) for _ in range(process.modalities)]

    def encode(view: int, latents: Tensor) -> Tensor:
        embeddings = networks[view % len(networks)](to_device(latents, device))
        return nn.functional.normalize(embeddings) if process.on_sphere else embeddings

    parameters = [weight for network in networks for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(parameters, fused=True)
    with bar(title, size.steps, transient=True) as advance:
        for step in range(size.steps):
            optimizer.param_groups[0]["lr"] = peak_lr * (schedule(step, size.steps, WARMUP) if size.is_short else 1)
            optimizer.zero_grad()
            pair = [encode(view, latents) for view, latents in enumerate(process.pairs(size.batch_size))]
            penalty = sum(map(_anisotropy, pair)) / 2 if is_stabilised and 2 * step < size.steps else 0
            loss = _info_nce(process, *pair) + penalty
            loss.backward()
            optimizer.step()
            advance()

    latents = process.pairs(2 * PROBE_POINTS)[: len(networks)]
    with torch.no_grad():
        embeddings = [encode(view, values).cpu() for view, values in enumerate(latents)]
    metrics = {}
    for name, block in process.blocks.items():
        scores = [r2(x, z[:, block], process.on_sphere) for x, z in zip(embeddings, latents, strict=True)]
        metrics[f"{name}_r2"] = float(np.mean(scores))
    if style := process.blocks.get("style"):
        metrics["style_from_content_r2"] = r2(latents[0][:, process.blocks["content"]], latents[0][:, style])
    return metrics


def r2(inputs: Tensor, targets: Tensor, linear: bool = False) -> float:
    """R² of a regression that is fitted on one half and scored on the other: kernel ridge, unless `linear`."""
    x = scale(inputs.double().numpy())
    y = scale(targets.double().numpy())
    half = len(x) // 2
    regression = LinearRegression()
    if not linear:
        grid = {"alpha": [1e-2, 1], "gamma": [0.03, 0.2]}
        regression = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=ShuffleSplit(1, test_size=0.4, random_state=0))
    regression.fit(x[:half], y[:half])
    return float(r2_score(y[half:], regression.predict(x[half:])))


def _mix_and_encode(process: LatentProcess, size: SimulationSize, rng: np.random.Generator, whiten: bool) -> nn.Module:
    """One modality's mixing network, followed by its encoder."""
    dim = process.latent_dim
    hidden = [size.width] * 4 if size.width else [dim * factor for factor in (10, 50, 50, 50, 50, 10)]
    layers: list[nn.Module] = []
    for shape in pairwise([dim, *hidden, process.output_dim]):
        layers += [nn.Linear(*shape), nn.LeakyReLU()]
    mixing = mixing_network(dim, rng)
    whitening = [_whitening(mixing(process.pairs(10 * PROBE_POINTS)[0]))] if whiten else []
    return nn.Sequential(mixing, *whitening, *layers[:-1])


def _whitening(observations: Tensor) -> nn.Module:
    variances, axes = torch.linalg.eigh(observations.T.cov())
    layer = nn.Linear(len(axes), len(axes)).requires_grad_(False)
    layer.weight.copy_((axes / variances.sqrt()).T)
    layer.bias.copy_(-layer.weight @ observations.mean(dim=0))
    return layer


def _anisotropy(embeddings: Tensor) -> Tensor:
    """0 if the embeddings spread alike in all directions, and more otherwise."""
    covariance = embeddings.T.cov()
    return -torch.logdet(covariance / covariance.diagonal().mean())


def _info_nce(process: LatentProcess, first: Tensor, second: Tensor) -> Tensor:
    """On dot products on the sphere, and else on squared distances. With two modalities it is symmetric."""

    def one_way(anchors: Tensor, others: Tensor) -> Tensor:
        if process.on_sphere:
            logits = (process.concentration * anchors) @ others.T
        else:  # an anchor's own squared length is the same in all its logits, and drops out
            logits = torch.addmm(-others.square().sum(dim=1), 2 * anchors, others.T)
        return nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device))

    if process.modalities == 1:
        return one_way(first, second)
    return (one_way(first, second) + one_way(second, first)) / 2
