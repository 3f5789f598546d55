"""Small encoders, trained from scratch in the rendered world with the trainer's own objective."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmcontent.config.sections.objective import Style
from mmcontent.encoders.styles import StyleHeads
from mmcontent.losses.gather import Embeddings
from mmcontent.losses.instance import InstanceLoss
from mmcontent.losses.relations import NOTHING, View
from mmcontent.losses.style import StyleLoss
from mmcontent.study.scenes import BACKGROUNDS, IMAGE_SIZE, LIGHTS, TRAIN_OBJECTS, WORD_COUNTS, Scenes, World, augment
from mmcontent.training.optimizers import schedule
from mmcontent.utils.devices import seeded
from mmcontent.utils.progress import bar

PROPERTIES = ["background", "light"]
SLOT_SIZES = (len(BACKGROUNDS), len(LIGHTS), *WORD_COUNTS)  # a text has one slot for each, with so many words
WIDTH = 192
CONTENT_DIM = 32
STYLE_DIM = 8
OBJECTS_PER_BATCH = 64
LR = 3e-3
WARMUP = 0.05
TEMPERATURE = 0.1
MENTION_PROBABILITY = 0.7  # that an edited view's caption names each property


class Method(NamedTuple):
    """A way to choose positives: what they share, where the views come from, and which terms of the loss are on."""

    positives: Literal["instance", "class", "caption"]
    views: Literal["crops", "edits", "generated"]
    image_image: bool = True
    image_text: bool = True
    style_heads: Literal["looc", "eastwood"] | None = None


METHODS = {
    "simclr": Method("instance", "crops", image_text=False),
    "supcon": Method("class", "crops", image_text=False),
    "clip": Method("caption", "crops", image_image=False),
    "stablerep": Method("caption", "generated"),
    "class_edits": Method("class", "edits"),
    "instance": Method("instance", "edits"),
    "looc": Method("instance", "edits", style_heads="looc"),
    "eastwood": Method("instance", "edits", style_heads="eastwood"),
}


class SmallEncoder(nn.Module):
    """A convolutional net and a bag of words. Each returns a list of unit vectors: content, then any style spaces."""

    def __init__(self, has_style_heads: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 32), (32, 48), (48, 64)):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.image_trunk = nn.Sequential(*layers, nn.Flatten(), nn.Linear(IMAGE_SIZE**2, WIDTH), nn.ReLU())
        bag_of_words = nn.EmbeddingBag(1 + sum(SLOT_SIZES), WIDTH, padding_idx=0)
        self.text_trunk = nn.Sequential(bag_of_words, nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.image_head = nn.Linear(WIDTH, CONTENT_DIM)
        self.text_head = nn.Linear(WIDTH, CONTENT_DIM)
        self.style_heads = StyleHeads(PROPERTIES if has_style_heads else [], (WIDTH, WIDTH), STYLE_DIM)

    def encode_images(self, images: Tensor) -> list[Tensor]:
        features = self.image_trunk(images.contiguous(memory_format=torch.channels_last))
        return [nn.functional.normalize(head(features)) for head in (self.image_head, *self.style_heads.image)]

    def encode_texts(self, slots: np.ndarray) -> list[Tensor]:
        """A text is a row of words for the first of `SLOT_SIZES`, with -1 for what goes unsaid."""
        offsets = np.cumsum([1, *SLOT_SIZES])[: slots.shape[1]]
        features = self.text_trunk(torch.tensor(np.where(slots < 0, 0, slots + offsets)))
        return [nn.functional.normalize(head(features)) for head in (self.text_head, *self.style_heads.text)]


def train_encoder(world: World, method: Method, lost: float, steps: int, seed: int, title: str) -> SmallEncoder:
    """`lost` is the share of variants that show another object with the same caption, under their source's id."""
    with seeded(seed):
        encoder = SmallEncoder(has_style_heads=method.style_heads is not None)
    rng = np.random.default_rng([seed, 4])
    terms = {"image_image": float(method.image_image), "image_text": float(method.image_text)}
    objective = InstanceLoss(None, temperature=TEMPERATURE, image_text_temperature=TEMPERATURE, **terms)
    if method.style_heads:
        objective.style = StyleLoss(Style(properties=PROPERTIES, form=method.style_heads, size=STYLE_DIM))
    optimizer = torch.optim.AdamW(encoder.parameters(), fused=True)
    with bar(title, steps, transient=True) as advance:
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = LR * schedule(step, steps, WARMUP)
            optimizer.zero_grad()
            images, texts = _embed_batch(encoder, world, method, lost, rng)
            objective.score(images, texts).total.backward()
            optimizer.step()
            advance()
    return encoder.eval()


def two_views(world: World, objects: np.ndarray, views: str, lost: float, rng: np.random.Generator) -> Scenes:
    """The first view of each object, followed by the second view of each."""
    first = second = world.photos.select(objects)
    if views == "generated":
        first = world.sample_scenes(world.sample_by_caption(objects, rng), rng)
        second = world.sample_scenes(world.sample_by_caption(objects, rng), rng)
    elif views == "edits":
        is_lost = rng.random(len(objects)) < lost
        second = world.sample_scenes(np.where(is_lost, world.sample_by_caption(objects, rng), objects), rng)
    return Scenes(*map(np.concatenate, zip(first, second, strict=True)))


def _embed_batch(
    encoder: SmallEncoder, world: World, method: Method, lost: float, rng: np.random.Generator
) -> tuple[Embeddings, Embeddings]:
    objects = rng.choice(TRAIN_OBJECTS, OBJECTS_PER_BATCH, replace=False)
    scenes = two_views(world, objects, method.views, lost, rng)
    instances = np.tile(objects, 2)
    is_edited = (np.arange(len(instances)) >= len(objects)) & (method.views == "edits")  # only then is the style known
    styles = np.where(is_edited[:, None], np.stack([scenes.backgrounds, scenes.lights], axis=1), -1)
    mentioned = np.where(rng.random(styles.shape) < MENTION_PROBABILITY, styles, -1)
    groups = {"instance": instances, "class": world.labels[instances], "caption": world.captions[instances]}

    def with_identities(spaces: list[Tensor], known_styles: np.ndarray, are_texts: bool) -> Embeddings:
        properties = len(spaces) - 1
        values = np.where(known_styles < 0, NOTHING, 1 + known_styles)[:, :properties].tolist()
        views = [
            View(
                same=groups[method.positives][row],
                instance=instance,
                near_duplicates=instance,
                key=2 * row + int(are_texts),
                content=(1 + world.captions[instance],),
                style=tuple(values[row]),
            )
            for row, instance in enumerate(instances)
        ]
        return Embeddings.of(torch.cat(spaces, dim=1), views, are_texts, properties)

    images = encoder.encode_images(augment(world.render(scenes), rng))
    texts = encoder.encode_texts(np.hstack([mentioned, world.words[instances]]))
    return with_identities(images, styles, are_texts=False), with_identities(texts, mentioned, are_texts=True)
