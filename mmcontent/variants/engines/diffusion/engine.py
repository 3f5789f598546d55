"""The diffusion engine: variants painted by a diffusion model, which is prompted with their captions."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from mmcontent.records.record import Record
from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import Choice
from mmcontent.variants.engines.base import Engine, VariantSpec
from mmcontent.variants.engines.diffusion.generator import Generator, Request
from mmcontent.variants.engines.diffusion.modes import INSTRUCTIONS, PLANS, Plan, choices_for, edges
from mmcontent.variants.masks.cutouts import Source
from mmcontent.variants.settings import VariantSettings
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import GenerationFailure, Outcome

ADVICE = {
    "restyle": "Lower diffusion.strength, hold the object with diffusion.controlnet",
    "lookalike": "Raise diffusion.guidance",
}
MAX_SUBJECT_WORDS = 80  # more than a text encoder's context holds


class Diffuser(Engine):
    """Paints in the modes that `diffusion.modes` lists, in batches."""

    version = 2
    needs_masks = True
    uses_generator = True
    _expected = 0  # pictures that this process has yet to paint, until the time for them is announced

    @cached_property
    def generator(self) -> Generator:
        return Generator(self.settings.diffusion, self.settings.precision)

    @classmethod
    def check(cls, settings: VariantSettings) -> None:
        Generator(settings.diffusion)

    @classmethod
    def modes(cls, settings: VariantSettings) -> Sequence[str]:
        return settings.diffusion.modes

    def choices(self, index: int, mode: str | None) -> Mapping[str, Sequence[Choice]]:
        return choices_for(str(mode), self.sources.allowed(self.sources.records[index].instance))

    def is_gated(self, spec: VariantSpec) -> bool:
        return True

    def advice(self, mode: str | None) -> str:
        if self.generator.is_editor:
            return "Change diffusion.guidance"
        return ADVICE.get(str(mode)) or super().advice(mode)

    def plan(self, index: int, position: int, series: int, mode: str | None = None) -> VariantSpec:
        row = self.sources.row(index, position)
        if mode in ("scene", "lookalike") and not self.sources.looks[index].is_cut_out:
            mode = "restyle"
        if mode == "caption" and not row.caption:
            raise UserError(f"{row.origin}: the mode 'caption' needs a caption. Add one, or set captions.captioner.")
        spec = super().plan(index, position, series, mode)
        if mode == "lookalike":
            return spec._replace(identity="other")
        return spec._replace(identity="any") if mode == "caption" else spec

    def file_name(self, spec: VariantSpec) -> str:
        """PNG, so that the pixels that a mode keeps are kept exactly."""
        effects = {name: choice.effect for name, choice in spec.edit.choices.items()}
        asked = (spec.mode, spec.series, spec.seed, effects, str(self._prompt(spec)), self._strength(spec.mode))
        return f"{digest(self.version, self.generator.cache_key, self.size, asked)[:20]}.png"

    def record(self, spec: VariantSpec, image: Path) -> Record:
        record = super().record(spec, image)
        if spec.identity != "other":
            return record
        # Nothing says which of the source's words are true of a look-alike.
        instance = f"{record.instance} look-alike {spec.seed}"
        return replace(record, instance=instance, caption=None, content={}, negative_captions=(), negative_images=())

    def prepare(self, specs: Sequence[VariantSpec]) -> None:
        """Check the work ahead before any weights load, and announce it."""
        if any(spec.mode == "restyle" for spec in specs):
            self.generator.require_a_step()
        self._expected = math.ceil(len(specs) / distributed.world_size())
        if specs:
            modes = ", ".join(f"{count} {mode}" for mode, count in Counter(spec.mode for spec in specs).items())
            info(f"To generate with {self.settings.diffusion.generator}, {self.generator.steps} steps each: {modes}.")

    def paint(self, source: Source, spec: VariantSpec) -> Outcome:
        return next(self._paint_batch([(spec, self._canvas(source, spec))]))[1]

    def paint_all(self, specs: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, Outcome]]:
        settings = self.settings.diffusion
        waiting: dict[object, list[tuple[VariantSpec, Plan]]] = defaultdict(list)
        for spec in specs:
            plan = self._canvas(self.sources.load(spec.source, max(self.generator.size, 2 * self.size)), spec)
            has_reference = spec.mode == "restyle" and bool(settings.ip_adapter)  # a call takes only one
            kind = (spec.mode, plan.image.size, spec.source if has_reference else None)
            waiting[kind].append((spec, plan))
            if len(waiting[kind]) == self.generator.batch_size:
                yield from self._paint_batch(waiting.pop(kind))
        for batch in waiting.values():
            yield from self._paint_batch(batch)

    def for_sources(self, sources: Sources) -> "Diffuser":
        engine = type(self)(sources, self.settings)
        engine.generator = self.generator
        return engine

    def close(self) -> None:
        self.generator.release()

    def _canvas(self, source: Source, spec: VariantSpec) -> Plan:
        return PLANS[str(spec.mode)](source, spec, self.generator.size, self.size)

    def _paint_batch(self, batch: Sequence[tuple[VariantSpec, Plan]]) -> Iterator[tuple[VariantSpec, Outcome]]:
        settings = self.settings.diffusion
        mode = batch[0][0].mode
        template = INSTRUCTIONS[str(mode)] if self.generator.is_editor else "{}"
        requests = [
            Request(
                self._fitted(template, self._prompt(spec)),
                spec.seed,
                plan.image,
                plan.mask,
                edges(plan.image) if mode == "restyle" and settings.controlnet else None,
                plan.image if mode == "restyle" and settings.ip_adapter else None,
            )
            for spec, plan in batch
        ]
        self.generator.pipeline(controlled=requests[0].edges is not None)  # loading is no part of the estimate
        started = time.monotonic()
        results = self.generator.generate(requests, self._strength(mode))
        if self._expected:
            left = timedelta(seconds=round((time.monotonic() - started) * self._expected / len(batch)))
            info(f"At the pace of the first batch, generating takes about {left}. Running again resumes.")
            self._expected = 0
        for (spec, plan), pixels in zip(batch, results, strict=True):
            yield spec, pixels if isinstance(pixels, GenerationFailure) else plan.finish(pixels)

    def _strength(self, mode: str | None) -> float:
        return self.settings.diffusion.strength if mode == "restyle" else 1.0

    def _prompt(self, spec: VariantSpec) -> Prompt:
        """What to ask for. A look-alike is asked for by its class, where there is one."""
        label = self.sources.records[spec.source].label
        kind = f"a {label.replace('_', ' ')}" if label else None
        subjects = (kind, spec.prompt.subject) if spec.identity == "other" else (spec.prompt.subject, kind)
        subject = next(filter(None, subjects), "an object")
        return spec.prompt if subject == spec.prompt.subject else replace(spec.prompt, subject=subject, sentence=None)

    def _fitted(self, template: str, prompt: Prompt) -> str:
        """The template around the prompt, whose subject is shortened if the text encoder would cut off the end."""
        words = prompt.subject.split()[:MAX_SUBJECT_WORDS]
        while len(words) > 1 and not self.generator.fits(template.format(prompt)):
            words.pop()
            prompt = replace(prompt, subject=" ".join(words).rstrip(",;:"), sentence=None)
        return template.format(prompt)
