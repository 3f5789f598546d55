"""A recipe's training data, from files on disk to a sampler."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmcontent.config.schema import Recipe
from mmcontent.encoders.cache import Item
from mmcontent.encoders.model import Model
from mmcontent.losses.relations import NOTHING
from mmcontent.records.record import Record
from mmcontent.records.scan import DatasetScan
from mmcontent.sampling.sampler import InstanceSampler
from mmcontent.sampling.views import InstanceGroup, build_groups, require_instances, style_values
from mmcontent.utils.errors import UserError
from mmcontent.utils.logging import info, warn
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.planning import VariantMaker, generator_of
from mmcontent.variants.preparation import source_records, worded
from mmcontent.variants.sources import source_rows

DEFAULT_EPOCHS, MIN_STEPS = 10, 100


class IndexedData:
    """Data whose records all fit in memory. Making one reads and checks every file."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.name = recipe, ", ".join(recipe.data)
        records = source_records(recipe, Path(recipe.output))
        self.scan = DatasetScan.of(_unlisted_sources(records) + records)
        self.scan.require_usable(recipe.max_unreadable)
        self._require_trainable()
        self.generator = generator_of(recipe)
        self.units: list[InstanceGroup] = []
        self.counts: dict[str, Any] = {}

    def fingerprint(self) -> str:
        return self.scan.fingerprint()

    def contents(self) -> dict[str, list[str]]:
        """For telling later whether test data were trained on."""
        images = {self.scan.seen[record.image].digest for record in self.scan.records}
        return {"images": sorted(images), "instances": sorted({record.instance for record in self.scan.records})}

    def usual_alpha(self) -> float:
        """Several real images of an instance teach more than variants of one, and earn a longer step from the base."""
        pictures = Counter(rows[0].instance for rows in source_rows(self.scan.records))
        return round(0.4 + 0.2 * sum(count > 1 for count in pictures.values()) / max(1, len(pictures)), 2)

    def make_views(self, folder: Path) -> None:
        self.maker = VariantMaker(worded(self.scan, self.recipe), self.recipe, self.generator)
        records = self.maker.scan.records + self.maker.for_training(folder)
        settings, positives = self.recipe.variants, self.recipe.objective.positives
        near_duplicates = self.scan.near_duplicates()
        sources = self.maker.sources
        values = style_values(sources.vocabulary, self.recipe.style.properties)
        self.units = build_groups(
            records, positives, near_duplicates, sources.allowed, settings.prompts, settings.seed, values
        )
        self._require_positives()
        self._require_styles(records)
        if near_duplicates:
            example = " and ".join(near_duplicates[0][:2])
            warn(f"{len(near_duplicates)} groups of instances share a picture, such as {example}.")
        instances = len({record.instance for record in records})
        engines = {record.image: record.engine if record.source else None for record in records}
        made = Counter(
            engine if engine in ("compose", "diffusion", "crops") else "other" for engine in engines.values() if engine
        )
        self.counts = {"images": len(engines) - made.total(), "instances": instances, "variants": dict(made)}
        info(f"The data has {len(self.images())} images and {len(self.texts())} texts of {instances} instances.")

    def held_out(self, folder: Path) -> tuple[list[Record], list[Record]] | None:
        variants = self.maker.held_out(folder)
        sources = [record for record in self.maker.scan.records if record.source is None]
        return (variants, sources) if variants else None

    def images(self) -> list[Item]:
        return [view.image for unit in self.units for view in unit.views]

    def texts(self) -> list[str]:
        return list(dict.fromkeys(text for unit in self.units for text in unit.texts()))

    def sampler(self, base: Model) -> tuple[InstanceSampler, int]:
        """The sampler, and the number of steps to take."""
        settings = self.recipe.train
        sampler = InstanceSampler(self.units, settings, self.recipe.seed, lambda one: base.embed_images(one).numpy())
        steps = math.ceil((settings.epochs or DEFAULT_EPOCHS) * sampler.steps_per_epoch - 1e-9)
        return sampler, settings.steps or max(steps, 1 if settings.epochs else MIN_STEPS)

    def _require_trainable(self) -> None:
        records, positives = self.scan.records, self.recipe.objective.positives
        groups: dict[str, set[Any]] = {
            "instance": {record.instance for record in records},
            "class": {record.label for record in records} - {None},
            "caption": {record.caption for record in records} - {None},
            "image": {record.source or record.image for record in records},
        }
        if "diffusion" in self.recipe.variants.engine:
            require_instances(self.recipe.diffusion.modes, positives)
        if len(groups[positives]) < 2 and not (positives == "caption" and self.recipe.captions.captioner):
            raise UserError(
                f"{self.name} has {'only one' if groups[positives] else 'no'} {positives}, and "
                f"objective.positives={positives} needs two to tell apart. Add more."
            )

    def _require_styles(self, records: Sequence[Record]) -> None:
        for index, name in enumerate(self.recipe.style.properties):
            if len({view.identity.style[index] for unit in self.units for view in unit.views} - {NOTHING}) < 2:
                known = ", ".join(dict.fromkeys(one for record in records for one in record.style)) or "none"
                raise UserError(
                    f"style.properties names '{name}', but the images show fewer than two values of it. "
                    f"Add a column style.{name}, or name a property that they have: {known}."
                )

    def _require_positives(self) -> None:
        objective, settings = self.recipe.objective, self.recipe.train
        has_pairs = objective.positives in ("class", "caption") or (
            settings.views > 1 and (settings.augment or any(len(unit.views) > 1 for unit in self.units))
        )
        has_texts = bool(self.texts())
        if not (objective.image_image and has_pairs) and not (
            has_texts and (objective.image_text or (objective.text_text and has_pairs))
        ):
            raise UserError(
                f"With these settings {self.name} gives no positive pair to learn from. "
                "Add captions, or allow variants and keep train.views at 2 or more."
            )


def _unlisted_sources(records: Sequence[Record]) -> list[Record]:
    """The pictures that listed variants were made from, so that a manifest of variants is enough to train on."""
    listed = {record.image for record in records}
    sources = {}
    for record in records:
        if record.source and record.original not in listed and record.source.is_file():
            prompt = Prompt.of(record)
            caption = prompt.subject if prompt else None
            source = replace(
                record, image=record.source, caption=caption, style={}, source=None, engine=None, seed=None, mode=None
            )
            sources[record.source, record.instance, caption] = source
    return list(sources.values())
