"""The base class of engines, the description of one variant that they paint from, and the engines by name."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from PIL import Image

from mmcontent.records.record import Record
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.registry import Registry
from mmcontent.utils.threads import threaded
from mmcontent.variants.captions.prompts import SETTING, Prompt
from mmcontent.variants.edits import Choice, Edit, draw_edit
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import GeneratedImage, GenerationFailure, Outcome


class VariantSpec(NamedTuple):
    """One variant to make.

    Attributes:
        source: The index of its source image.
        position: Its number among the variants of that source.
        series: The seed that those variants share. It covers the source's pixels and mask.
        mode: The engine's mode, if it has modes.
        edit: The choice for each style property, and the words for it.
        seed: The variant's own seed.
        prompt: What the result will show. Its subject is empty if the source has no words.
        engine: The name of the engine.
        identity: Whether the result should show the `same` instance, an `other` one, or `any`.
    """

    source: int
    position: int
    series: int
    mode: str | None
    edit: Edit
    seed: int
    prompt: Prompt
    engine: str = ""
    identity: Literal["same", "other", "any"] = "same"

    def rng(self) -> np.random.Generator:
        """A generator that starts from the variant's seed."""
        return np.random.default_rng(self.seed)


class Engine(ABC):
    """Paints variants of source images. A subclass needs only `paint`:

        class Foggy(Engine):
            style = {"weather": ["in fog", "on a misty day"]}

            def paint(self, source, spec):
                fog = Image.new("RGB", source.image.size, "white")
                return Image.blend(source.image, fog, spec.rng().uniform(0.2, 0.6))

    Captions, files, resuming, retries and sharing the work among processes are done for it.

    Attributes:
        style: For each style property that it changes, ways to say so. One is drawn for each variant's caption.
        version: Raise it when a seed would give other pixels. A change to the class's own code does the same.
        needs_masks: Whether models should cut out the objects that have no mask or plain backdrop.
        is_cheap: Whether `paint` takes milliseconds, never fails, and may run on several threads. Such variants are
            shared between runs through the cache.
        uses_generator: Whether it reads `diffusion.generator`.
        sources: The source images, with their records, masks and look-alikes.
        settings: The recipe's sections for variants.
        size: The longer side of a variant, in pixels.
    """

    style: ClassVar[Mapping[str, Sequence[str]]] = {}
    version: ClassVar[int] = 1
    needs_masks: ClassVar[bool] = False
    is_cheap: ClassVar[bool] = False
    uses_generator: ClassVar[bool] = False

    def __init__(self, sources: Sources, settings: VariantSettings) -> None:
        self.sources = sources
        self.settings = settings
        self.size = settings.variants.size

    @abstractmethod
    def paint(self, source: Source, spec: VariantSpec) -> Image.Image | Outcome:
        """Paint one variant. Take all randomness from `spec.rng()`.

        Args:
            source: The image and its mask, at most twice `size` a side.
            spec: The edit to show, and the seed.

        Returns:
            A picture in which the object lies where it did, which is then reduced to `size`. Or a `GeneratedImage`,
            which says where the object went. Or a `GenerationFailure`, to be tried again with another seed.
        """

    @classmethod  # noqa: B027 - optional
    def check(cls, settings: VariantSettings) -> None:
        """Raise a `UserError` for settings that cannot work, before any work is done."""

    @classmethod
    def modes(cls, settings: VariantSettings) -> Sequence[str | None]:
        """The kinds of variant that take turns, for an engine that has several."""
        return [None]

    def choices(self, index: int, mode: str | None) -> Mapping[str, Sequence[Choice]]:
        """The edits that it can paint for source `index`. To follow the vocabulary, filter `sources.allowed`."""
        return {name: [Choice(words=words)] for name, words in self.style.items()}  # type: ignore[arg-type]

    def shows(self, name: str, choice: Choice) -> bool:
        """Whether this choice paints over the property `name`, so that the source's words for it are no longer true."""
        return bool(name == SETTING or choice.effect or choice.images or choice.words)

    def is_gated(self, spec: VariantSpec) -> bool:
        """Whether the gate should check that this variant still shows its instance."""
        return False

    def advice(self, mode: str | None) -> str:
        """What to tell the user when the gate rejects nearly all variants of a mode."""
        return "Check the masks"

    def plan(self, index: int, position: int, series: int, mode: str | None = None) -> VariantSpec:
        """Draw the edit and the caption for variant number `position` of source `index`."""
        row = self.sources.row(index, position)
        edit = draw_edit(self.choices(index, mode), series, position)
        painted = [name for name, choice in edit.choices.items() if self.shows(name, choice)]
        style = {name: words for name, words in edit.style.items() if name in painted or name not in row.style}
        prompt = (Prompt.of(row) or Prompt("", row.style)).restyled(style, replacing=painted)
        return VariantSpec(index, position, series, mode, edit, stable_hash(series, position) % 2**31, prompt)

    def file_name(self, spec: VariantSpec) -> str:
        """A hash of everything that shapes the pixels. The source's own pixels enter it through `spec.series`."""
        edit = {name: choice.model_dump() for name, choice in spec.edit.choices.items()}
        painter = (type(self).__name__, self.version, self._code)
        return f"{digest(painter, spec.series, spec.seed, spec.mode, self.size, edit, spec.edit.style)[:20]}.jpg"

    def record(self, spec: VariantSpec, image: Path) -> Record:
        """The manifest row of a variant."""
        row = self.sources.row(spec.source, spec.position)
        return replace(
            row,
            image=image,
            caption=str(spec.prompt) if spec.prompt.subject else None,
            style=spec.prompt.style,
            mask=None,
            box=None,
            extra={},
            address=None,
            source=row.image,
            engine=spec.engine,
            seed=str(spec.seed),
            mode=spec.mode,
        )

    def prepare(self, specs: Sequence[VariantSpec]) -> None:  # noqa: B027 - optional
        """Called once with the variants that are yet to be painted, on all processes together."""

    def paint_all(self, specs: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, Outcome]]:
        """Override this to paint in batches. Results may come in any order, and none may depend on the others."""
        outcomes = threaded(self.paint_one, specs) if self.is_cheap else map(self.paint_one, specs)
        return zip(specs, outcomes, strict=True)

    def paint_one(self, spec: VariantSpec) -> Outcome:
        """Load the source, and call `paint`."""
        source = self.sources.load(spec.source, 2 * self.size)
        result = self.paint(source, spec)
        if isinstance(result, GeneratedImage | GenerationFailure):
            return result
        if not isinstance(result, Image.Image):
            raise UserError(f"{type(self).__name__}.paint returned {type(result).__name__}. Return a PIL image.")
        image = result.convert("RGB")
        image.thumbnail((self.size, self.size), Image.Resampling.LANCZOS)
        return GeneratedImage(np.asarray(image), source.placement(*image.size))

    def for_sources(self, sources: Sources) -> "Engine":
        """An engine for the next shard of streamed data. Override this to hand on weights that are loaded."""
        return type(self)(sources, self.settings)

    def close(self) -> None:  # noqa: B027 - optional
        """Called when all is painted. Release any model here, so that training has the device to itself."""

    @cached_property
    def _code(self) -> object:
        try:
            return inspect.getsource(type(self))
        except (OSError, TypeError):  # a class from a notebook has no file
            code = self.paint.__code__
            return code.co_code, code.co_names, [value for value in code.co_consts if not inspect.iscode(value)]


ENGINES: Registry[Engine] = Registry(
    "engine",
    Engine,
    {
        "compose": "mmcontent.variants.engines.compose.engine:Composer",
        "diffusion": "mmcontent.variants.engines.diffusion.engine:Diffuser",
        "crops": "mmcontent.variants.engines.crops:Cropper",
    },
    extras={"diffusion": "diffusion"},
)

Engines = str | type[Engine] | Sequence[str | type[Engine]]


def engine_names(engines: Engines) -> list[str]:
    """The value of `variants.engine` for names and classes. A class is registered under its import path."""
    names = []
    for engine in engines if isinstance(engines, list | tuple) else [engines]:
        if isinstance(engine, str):
            names.append(engine)
            continue
        kind = engine if isinstance(engine, type) else type(engine)
        names.append(f"{kind.__module__}:{kind.__name__}")
        ENGINES.register(names[-1], engine)  # type: ignore[arg-type]
    return names
