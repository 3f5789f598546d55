"""An order is one variant to make: which edit of which source, by which engine and seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from mmcontent.records.record import Record
from mmcontent.utils.hashing import stable_hash
from mmcontent.variants.captions.prompts import Prompt
from mmcontent.variants.edits import Choice, Edit, draw_edit
from mmcontent.variants.sources import Sources
from mmcontent.variants.store import GeneratedImage, GenerationFailure


class VariantSpec(NamedTuple):
    source: int
    position: int  # among the variants of that source
    series: int  # the seed of their edits
    mode: str  # `compose`, `crops`, or a mode of the diffusion engine
    edit: Edit
    seed: int
    prompt: Prompt  # what the result will show; its subject is empty if the source has no words

    @classmethod
    def drawn(
        cls, row: Record, source: int, position: int, series: int, mode: str, choices: Mapping[str, Sequence[Choice]]
    ) -> "VariantSpec":
        edit = draw_edit(choices, series, position)
        # The source's words for a property stay true until the engine paints over it.
        painted = [
            name
            for name, choice in edit.choices.items()
            if name == "background" or choice.effect or choice.images or (mode != "compose" and choice.words)
        ]
        style = {name: words for name, words in edit.style.items() if name in painted or name not in row.style}
        prompt = (Prompt.of(row) or Prompt("", row.style)).restyled(style, replacing=painted)
        return cls(source, position, series, mode, edit, stable_hash(series, position) % 2**31, prompt)

    def record(self, sources: Sources, image: Path) -> Record:
        rows, is_generated = sources.rows[self.source], self.mode not in ("compose", "crops")
        record = replace(
            rows[self.position % len(rows)],
            image=image,
            caption=str(self.prompt) if self.prompt.subject else None,
            style=self.prompt.style,
            mask=None,
            source=rows[0].image,
            engine="diffusion" if is_generated else self.mode,
            seed=str(self.seed),
            mode=self.mode if is_generated else None,
        )
        if self.mode == "lookalike":  # nothing says which of the source's words are true of it
            return replace(record, instance=f"{record.instance} look-alike {self.seed}", caption=None, content={})
        return record


class Engine(Protocol):
    def order(self, source: int, position: int, series: int, mode: str) -> VariantSpec: ...

    def file_name(self, order: VariantSpec) -> str:
        """It covers everything that shapes the pixels."""

    def paint(self, orders: Sequence[VariantSpec]) -> Iterator[tuple[VariantSpec, GeneratedImage | GenerationFailure]]:
        """In any order. No result depends on the other orders."""
