"""Small encoders, trained from scratch in the rendered world with the trainer's own objective."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Style
from mmcontent.encoders.styles import StyleHeads
from mmcontent.losses.gather import Views
from mmcontent.losses.instance import InstanceLoss
from mmcontent.losses.relations import NOTHING, Identities, Identity
from mmcontent.losses.style import StyleLoss
from mmcontent.study.scenes import BACKGROUNDS, LIGHTS, SIDE, TRAINING, WORDS, Shots, World, cropped
from mmcontent.training.optimizers import schedule
from mmcontent.utils.progress import bar

PROPERTIES = ["background", "light"]
WIDTH, CONTENT_SIZE, STYLE_SIZE = 192, 32, 8
OBJECTS_IN_A_STEP, RATE, TEMPERATURE = 64, 3e-3, 0.1
SLOTS = (len(BACKGROUNDS), len(LIGHTS), *WORDS)


class Method(NamedTuple):
    same: Literal["instance", "class", "caption"]  # what makes two views positives
    views: Literal["crops", "edits", "generated"]
    image_image: bool = True
    texts: bool = True
    heads: Literal["looc", "eastwood"] | None = None


METHODS = {
    "simclr": Method("instance", "crops", texts=False),
    "supcon": Method("class", "crops", texts=False),
    "clip": Method("caption", "crops", image_image=False),
    "stablerep": Method("caption", "generated"),
    "class_edits": Method("class", "edits"),
    "instance": Method("instance", "edits"),
    "looc": Method("instance", "edits", heads="looc"),
    "eastwood": Method("instance", "edits", heads="eastwood"),
}


class Learner(nn.Module):
    """A convolutional net and a bag of words. Both return a list of unit vectors: content, then any style spaces."""

    def __init__(self, has_heads: bool) -> None:
        super().__init__()
        convolutions = [
            layer
            for inputs, outputs in ((3, 32), (32, 48), (48, 64))
            for layer in (nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
        ]
        self.pixels = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(SIDE**2, WIDTH), nn.ReLU())
        self.words = nn.Sequential(
            nn.EmbeddingBag(1 + sum(SLOTS), WIDTH, padding_idx=0), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )
        self.image_head, self.text_head = (nn.Linear(WIDTH, CONTENT_SIZE) for _ in range(2))
        self.heads = StyleHeads(PROPERTIES * has_heads, (WIDTH, WIDTH), STYLE_SIZE)

    def images(self, pictures: Tensor) -> list[Tensor]:
        features = self.pixels(pictures.contiguous(memory_format=torch.channels_last))
        return [nn.functional.normalize(head(features)) for head in (self.image_head, *self.heads.image)]

    def texts(self, slots: np.ndarray) -> list[Tensor]:
        """A text is a row of values for the first of `SLOTS`, with -1 for what goes unsaid."""
        starts = np.cumsum([1, *SLOTS])[: slots.shape[1]]
        features = self.words(torch.tensor(np.where(slots < 0, 0, slots + starts)))
        return [nn.functional.normalize(head(features)) for head in (self.text_head, *self.heads.text)]


def train(world: World, method: Method, lost: float, steps: int, seed: int, title: str) -> Learner:
    """`lost` is the share of variants that show another object with the same caption, under their source's id."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        learner, rng = Learner(bool(method.heads)), np.random.default_rng([seed, 4])
    terms = {"image_image": float(method.image_image), "image_text": float(method.texts), "text_text": 0, "keep": 0}
    objective = InstanceLoss(None, temperature=TEMPERATURE, image_text_temperature=TEMPERATURE, **terms)
    if method.heads:
        objective.style = StyleLoss(Style(properties=PROPERTIES, form=method.heads, size=STYLE_SIZE))
    optimizer = torch.optim.AdamW(learner.parameters(), fused=True)
    with bar(title, steps, transient=True) as advance:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = RATE * schedule(step, steps, 0.05)
            optimizer.zero_grad()
            images, texts = _batch(learner, world, method, lost, rng)
            objective.score(images, texts, None, None).total.backward()
            optimizer.step()
            advance()
    return learner.eval()


def two_views(world: World, objects: np.ndarray, views: str, lost: float, rng: np.random.Generator) -> Shots:
    """The first view of each object, then the second."""
    first = second = world.photos.at(objects)
    if views == "generated":
        first, second = (world.shots(world.from_captions(objects, rng), rng) for _ in range(2))
    elif views == "edits":
        second = world.shots(np.where(rng.random(len(objects)) < lost, world.from_captions(objects, rng), objects), rng)
    return Shots(*map(np.concatenate, zip(first, second, strict=True)))


def _batch(learner: Learner, world: World, method: Method, lost: float, rng: np.random.Generator) -> list[Views]:
    objects = rng.choice(TRAINING, OBJECTS_IN_A_STEP, replace=False)
    shots, owners = two_views(world, objects, method.views, lost, rng), np.tile(objects, 2)
    is_edited = (np.arange(len(owners)) >= len(objects)) & (method.views == "edits")  # only then is its style known
    styles = np.where(is_edited[:, None], np.stack([shots.backgrounds, shots.lights], axis=1), -1)
    said = np.where(rng.random(styles.shape) < 0.7, styles, -1)
    same = {"instance": owners, "class": world.labels[owners], "caption": world.captions[owners]}[method.same]

    def views(spaces: list[Tensor], known: np.ndarray, are_texts: bool) -> Views:
        count = len(spaces) - 1
        values = np.where(known < 0, NOTHING, 1 + known)[:, :count].tolist()
        identities = [
            Identity(same[row], owner, owner, 2 * row + are_texts, (1 + world.captions[owner],), tuple(values[row]))
            for row, owner in enumerate(owners)
        ]
        return Views(torch.cat(spaces, dim=1), Identities.of(identities, are_texts, count))

    return [
        views(learner.images(cropped(world.render(shots), rng)), styles, are_texts=False),
        views(learner.texts(np.hstack([said, world.words[owners]])), said, are_texts=True),
    ]
