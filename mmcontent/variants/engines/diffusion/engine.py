"""The diffusion engine: variants painted by Stable Diffusion, from the same edits as the prompts."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from mmcontent.utils import distributed
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest
from mmcontent.utils.logging import info
from mmcontent.variants.engines.diffusion.generator import Generator, Request
from mmcontent.variants.engines.diffusion.modes import PLANS, Plan, choices_for, edges
from mmcontent.variants.sources import Sources
from mmcontent.variants.specs import VariantSpec
from mmcontent.variants.store import GeneratedImage, GenerationFailure

VERSION = 1  # part of each variant's file name: raise it when a seed would give other pixels


class Diffuser:
    def __init__(self, sources: Sources, generator: Generator, size: int) -> None:
        self.sources, self.generator, self.settings, self.size = sources, generator, generator.settings, size
        self.expected = 0  # pictures that this process has yet to paint, until the time for them is announced

    def expect(self, orders: Sequence[VariantSpec]) -> None:
        """Check the work ahead before any weights load, and announce it."""
        if any(order.mode == "restyle" for order in orders):
            self.generator.require_a_step()
        self.expected = math.ceil(len(orders) / distributed.world_size())
        if orders:
            modes = ", ".join(f"{count} {mode}" for mode, count in Counter(order.mode for order in orders).items())
            info(f"To generate with {self.settings.generator}, {self.generator.steps} steps each: {modes}.")

    def order(self, source: int, position: int, series: int, mode: str) -> VariantSpec:
        rows = self.sources.rows[source]
        row = rows[position % len(rows)]
        if mode in ("scene", "lookalike") and not self.sources.looks[source].is_cut_out:
            mode = "restyle"
        if mode == "caption" and not row.caption:
            raise UserError(f"{row.origin}: the mode 'caption' needs a caption. Add one, or set captions.captioner.")
        return VariantSpec.drawn(
            row, source, position, series, mode, choices_for(mode, self.sources.allowed(row.instance))
        )

    def file_name(self, order: VariantSpec) -> str:
        """PNG, so that the pixels that a mode keeps are kept exactly."""
        effects = {name: choice.effect for name, choice in order.edit.choices.items()}
        asked = order.mode, order.series, order.seed, effects, self._words(order), self._strength(order.mode)
        return f"{digest(VERSION, self.generator.cache_key, self.size, asked)[:20]}.png"

    def paint(self, orders: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, GeneratedImage | GenerationFailure]]:
        waiting: dict[object, list[tuple[VariantSpec, Plan]]] = defaultdict(list)
        for order in orders:
            source = self.sources.load(order.source, max(self.generator.size, 2 * self.size))
            plan = PLANS[order.mode](source, order, self.generator.size, self.size)
            has_reference = order.mode == "restyle" and bool(self.settings.ip_adapter)  # a call takes only one
            kind = order.mode, plan.image.size, order.source if has_reference else None
            waiting[kind].append((order, plan))
            if len(waiting[kind]) == self.settings.batch_size:
                yield from self._paint_batch(waiting.pop(kind))
        for batch in waiting.values():
            yield from self._paint_batch(batch)

    def _paint_batch(
        self, batch: Sequence[tuple[VariantSpec, Plan]]
    ) -> Iterator[tuple[VariantSpec, GeneratedImage | GenerationFailure]]:
        mode = batch[0][0].mode
        requests = [
            Request(
                self._words(order),
                order.seed,
                plan.image,
                plan.mask,
                edges(plan.image) if mode == "restyle" and self.settings.controlnet else None,
                plan.image if mode == "restyle" and self.settings.ip_adapter else None,
            )
            for order, plan in batch
        ]
        self.generator.pipeline(controlled=requests[0].edges is not None)  # loading is no part of the estimate
        started = time.monotonic()
        results = self.generator.generate(requests, self._strength(mode))
        if self.expected:
            left = timedelta(seconds=round((time.monotonic() - started) * self.expected / len(batch)))
            info(f"At the pace of the first batch, generating takes about {left}. Running again resumes.")
            self.expected = 0
        for (order, plan), pixels in zip(batch, results, strict=True):
            yield order, pixels if isinstance(pixels, GenerationFailure) else plan.finish(pixels)

    def _strength(self, mode: str) -> float:
        return self.settings.strength if mode == "restyle" else 1.0

    def _words(self, order: VariantSpec) -> str:
        label = self.sources.records[order.source].label
        kind = f"a {label.replace('_', ' ')}" if label else None
        subjects = (kind, order.prompt.subject) if order.mode == "lookalike" else (order.prompt.subject, kind)
        return str(replace(order.prompt, subject=next(filter(None, subjects), "an object")))
