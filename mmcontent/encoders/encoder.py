"""The interface that training, evaluation and export see, whichever library holds the weights."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mmcontent.config.sections.tuning import Lora
from mmcontent.encoders.inputs import Images, as_images, as_texts, require_items, to_pixels
from mmcontent.encoders.lineage import Lineage
from mmcontent.encoders.names import split_name
from mmcontent.encoders.tower import Features, Tower, fingerprint
from mmcontent.encoders.tuning import TUNING_MODES, TuningMode
from mmcontent.encoders.whitening import PREFIX as WHITENING
from mmcontent.encoders.whitening import fold_whitening
from mmcontent.utils.errors import UserError
from mmcontent.utils.hashing import digest, stable_hash
from mmcontent.utils.logging import warn

STYLE_HEADS = "style_heads"  # their place in the library's model, and so the start of their weights' names
CLAP_ADAPTER = "clap"  # likewise
TOWER_STATE = ("cut", "recompute", "space", "precision")  # what `build_towers` does not decide

# Stored runs and galleries hold hashes of these texts' tokens, so they must never change.
TOKENIZER_PROBES = (
    "a photo of a red mug on the table",
    "A Photo of the RED Mug.",
    "  two   spaces, a hyphen-ated word_pair & (brackets)! 1234567 ",
    "Crème brûlée, Straße, 東京",
    "unrecognisable photomicrographs of interchangeable thermostats",
    "a very long caption " * 200,
)


class Encoder(nn.Module, ABC):
    """A pretrained model as an image tower and a text tower, which run the library's own modules.

    It is an ordinary `nn.Module`: get one from `mmcontent.load_encoder`, choose what trains with `tune`, and call it in
    any training loop. To add a family of models, derive from it and implement the abstract methods.

    Args:
        library_model: The model as its own library defines it.
        processor: Its preprocessing and tokenizer, in any form that the family's methods understand.

    Attributes:
        origin: The name of the pretrained model whose weights these started as, if they can be loaded again.
        revision: The commit on the hub that `origin` was loaded from, if it is a model there.
        lineage: What the model was made from.
    """

    library = "torch"

    def __init__(self, library_model: Any, processor: Any) -> None:
        super().__init__()
        self.library_model = library_model.eval()
        self.processor = processor
        self.origin: str | None = None
        self.revision: str | None = None
        self.lineage = Lineage()
        self.tuning_modes: list[TuningMode] = []
        self._connect_towers()

    @classmethod
    @abstractmethod
    def load_stock(cls, name: str) -> "Encoder":
        """Load a pretrained model of this family, or a folder that `save_stock` wrote, in fp32 on the CPU."""

    @abstractmethod
    def save_stock(self, folder: Path) -> None:
        """Write a folder that the model's own library loads. Adapters must have been merged."""

    @abstractmethod
    def build_towers(self) -> tuple[Tower, Tower]:
        """The image tower and the text tower. An image-only model has `Tower.without_text()`."""

    def is_truncated(self, text: str) -> bool:
        """Whether the text is longer than the model reads."""
        return False

    def vocabulary(self) -> Mapping[str, int]:
        """The tokenizer's id for each token."""
        return {}

    def fixed_settings(self) -> Any:
        """What shapes embeddings besides weights and tokenizer, as JSON-like values that no library upgrade changes."""
        return self.image.settings, self.text.settings

    @property
    def has_text(self) -> bool:
        return bool(self.text.stages)

    def forward(
        self, images: Features | Images | None = None, texts: Features | str | Iterable[str] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Unit embeddings of images and of texts, each `[batch, width]`. A side that is None gets no rows.

        The inputs are those of `encode_image` and `encode_text`. `Features` enter a tower at its cut instead, and their
        rows hold the content space and any style spaces side by side.
        """
        rows = {}
        if images is not None:
            rows["image"] = (
                _all_spaces(self.image, images) if isinstance(images, Features) else self.encode_image(images)
            )
        if texts is not None:
            rows["text"] = _all_spaces(self.text, texts) if isinstance(texts, Features) else self.encode_text(texts)
        no_rows = require_items(list(rows.values()))[0].detach()[:0]
        return rows.get("image", no_rows), rows.get("text", no_rows)

    def encode_image(self, images: Images) -> Tensor:
        """Unit embeddings with gradients, `[batch, width]`.

        Args:
            images: A tensor `[batch, 3, height, width]` of the model's input size: floats as `preprocess` gives them,
                or uint8 pixels. Or else any images that `Model.embed_images` takes.
        """
        prepare = partial(to_pixels, transform=self.image.prepare, size=self.image.input_size)
        if not (isinstance(images, Tensor) and images.ndim == 4):
            return self.image.run_whole(self.image.collate(list(map(prepare, require_items(as_images(images))))))
        if images.shape[1:] != (3, *self.image.input_size):
            raise UserError(
                f"The model takes pixels of shape {['batch', 3, *self.image.input_size]}, not {list(images.shape)}. "
                "Pass each image through the encoder's `preprocess`."
            )
        pixels = images if images.is_floating_point() else torch.stack(list(map(prepare, images)))
        pixels = pixels.to(self.image.device)
        return self.image.run_whole(Features(pixels, pixels.new_zeros(len(pixels), dtype=torch.long)))

    def encode_text(self, texts: str | Iterable[str]) -> Tensor:
        """Unit embeddings with gradients, `[batch, width]`."""
        return self.text.run_whole(
            self.text.collate([self.text.prepare(text) for text in require_items(as_texts(texts))])
        )

    @property
    def preprocess(self) -> Any:
        """The transform from an RGB PIL image to normalised pixels, `[3, height, width]`, for a data set."""
        return self.image.prepare

    def text_key(self, text: str) -> int:
        """A positive number that is equal for texts that are equal once tokenized and cut."""
        return stable_hash(self.text.prepare(text).tolist())

    def tune(self, mode: str, text: str | None = None, *, lora: Lora | None = None, seed: int = 0) -> Self:
        """Choose what trains, freeze the rest, and return the encoder. Adapters that it had are merged first.

        Args:
            mode: `frozen`, `head`, `last:N`, `lora`, `full`, `clap`, or a mode of your own.
            text: The text tower's mode, if that is another.
            lora: The adapters' settings.
            seed: Decides new weights.
        """
        self.merge_adapters()
        towers_of = {mode: [self.image]}
        if self.has_text:
            towers_of.setdefault(text or mode, []).append(self.text)
        elif text not in (None, "frozen"):
            warn(f"The model has no text tower, so tune_text={text} has no effect.")
        for name, towers in towers_of.items():
            kind, argument = split_name(TUNING_MODES, name)
            self.tuning_modes.append(kind(argument, lora or Lora(), seed))
            self.tuning_modes[-1].prepare(self, towers)
        self.library_model.requires_grad_(False)
        for tuning, towers in zip(self.tuning_modes, towers_of.values(), strict=True):
            for tower in towers:
                for weight in tuning.parameters(tower):
                    weight.requires_grad_(True)
                tower.cut = tuning.cut(tower)
        self.set_style_heads(self.style_heads)
        return self

    @property
    def style_heads(self) -> Any:
        return getattr(self.library_model, STYLE_HEADS, None)

    def set_style_heads(self, heads: Any) -> None:
        setattr(self.library_model, STYLE_HEADS, heads)
        self.image.styles = heads.image if heads else None
        self.text.styles = heads.text if heads else None
        if heads:
            self.uncache_heads()  # style heads read the head's input

    def uncache_heads(self) -> None:
        """Cut wholly frozen towers before their heads, so that those are run every time."""
        for tower in (self.image, self.text):
            if tower.cut == len(tower.stages):
                tower.cut = -1

    def set_clap_adapter(self, adapter: nn.Module | None) -> None:
        setattr(self.library_model, CLAP_ADAPTER, adapter)
        self.image.adapter = adapter
        self.text.adapter = adapter

    def logit_parameters(self) -> dict[str, nn.Parameter]:
        """`logit_scale`, which is a logarithm, and `logit_bias`, as far as the model has them."""
        found = {name: getattr(self.library_model, name, None) for name in ("logit_scale", "logit_bias")}
        return {name: parameter for name, parameter in found.items() if parameter is not None}

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        """The weights that train, by their names in the library's model."""
        return {name: parameter for name, parameter in self.library_model.named_parameters() if parameter.requires_grad}

    def snapshot(self, changing: Container[str] = ()) -> Self:
        """A copy of the model as it is now. It shares the frozen weights, but for those named in `changing`."""
        own = set(map(id, (self.trained_parameters() | self.logit_parameters()).values()))
        own |= {id(weight) for name, weight in self.library_model.named_parameters() if name in changing}
        return self._copy({id(weight): weight for weight in self.parameters() if id(weight) not in own})

    def merged_copy(self) -> Self:
        """A frozen copy on the CPU with any adapters merged. It shares the memory of weights that are there already."""
        weights = {id(one): nn.Parameter(one.detach().cpu().float(), requires_grad=False) for one in self.parameters()}
        merged = self._copy(weights).cpu().eval()
        merged.merge_adapters()
        return merged

    def trainable_copy(self, checkpoint_activations: bool) -> Self:
        """A snapshot with dropout on in its trained stages. Batch statistics stay frozen."""
        student = self.snapshot()
        for tower in (student.image, student.text):
            tower.recompute = checkpoint_activations
            parts = [part for stage in tower.stages[tower.cut :] for part in stage.parts if isinstance(part, nn.Module)]
            for module in (module for part in parts for module in part.modules()):
                module.training = not hasattr(module, "running_mean")
        return student

    @torch.no_grad()
    def interpolate(self, tuned: Mapping[str, Tensor], alpha: float) -> None:
        """Move the named weights the fraction `alpha` of the way to `tuned` (WiSE-FT; Wortsman et al., 2022)."""
        parameters = dict(self.library_model.named_parameters())
        for name, target in tuned.items():
            if name.startswith(WHITENING):
                continue
            # An adapter's change is the product of its two matrices, so one of them carries all of `alpha`.
            # Style heads start from noise, so there is nothing to go back to.
            is_whole = ".lora_A." in name or name.startswith((f"{CLAP_ADAPTER}.down.", STYLE_HEADS))
            parameters[name].lerp_(target.to(parameters[name]), 1.0 if is_whole else alpha)
        fold_whitening(self.library_model, tuned, alpha)

    def has_adapters(self) -> bool:
        """Whether there are modules for `merge_adapters` to fold in."""
        return hasattr(self.library_model, "peft_config") or any(mode.adds_adapters for mode in self.tuning_modes)

    def merge_adapters(self) -> None:
        """Fold adapters into the weights, which leaves the library's own architecture."""
        for mode in self.tuning_modes:
            mode.merge(self)
        self.tuning_modes = []
        if hasattr(self.library_model, "peft_config"):  # the adapters came with a wrapped model
            TUNING_MODES.get("lora")("", Lora(), 0).merge(self)

    def fingerprint(self) -> str:
        """A hash of the weights. Style heads count only in a style space."""
        space = self.image.space
        named = sorted(self.library_model.named_parameters())
        weights = fingerprint([weight for name, weight in named if space or not name.startswith(STYLE_HEADS)])
        return digest(weights, space) if space else weights

    def input_identity(self) -> str:
        """A hash of all but the weights that shapes the embeddings: preprocessing, tokenizer and architecture."""
        tokenizer = None
        if self.has_text:  # hashed by its output, because its files change with each library version
            vocabulary = self.vocabulary()
            probes = [self.text.prepare(text).tolist() for text in TOKENIZER_PROBES]
            tokenizer = digest(sorted(vocabulary, key=vocabulary.__getitem__), probes)
        return digest(self.fixed_settings(), tokenizer)

    def identity(self) -> str:
        """A hash of all that shapes the embeddings. A run, its export and a moved copy of either have the same."""
        merged = self.merged_copy() if self.has_adapters() else self
        return digest(merged.fingerprint(), self.input_identity())

    def _require_usable_tokenizer(self, name: str, table_rows: int, special_ids: Collection[int]) -> None:
        """Refuse the empty tokenizer that transformers makes when files are missing, and another model's tokenizer.

        Unused special tokens may lie beyond the embedding table, as T5's 100 sentinels do in open_clip's SigLIP.
        """
        ordinary = set(self.vocabulary().values()).difference(special_ids)
        if len(ordinary) <= 2:  # some classes start with a mark for spaces
            raise UserError(f"{name} has no tokenizer files, so all texts would look alike. Copy in the model's own.")
        needed = 1 + max(*ordinary, *self.text.prepare("a").tolist())
        if needed > table_rows:
            raise UserError(
                f"The tokenizer of {name} has {needed:,} tokens, and the model has embeddings for {table_rows:,}. "
                "Put the model's own tokenizer back."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Stages refer to this model's modules, so a copy builds its own."""
        state = super().__getstate__()
        for side in ("image", "text"):
            state[side] = {name: getattr(state[side], name) for name in TOWER_STATE}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._connect_towers()
        vars(self.image).update(state["image"])
        vars(self.text).update(state["text"])

    def _connect_towers(self) -> None:
        self.image, self.text = self.build_towers()
        self.set_clap_adapter(getattr(self.library_model, CLAP_ADAPTER, None))
        self.set_style_heads(self.style_heads)

    def _copy(self, weights: dict[int, Any]) -> Self:
        """A copy in which the weights with these ids are replaced, and the processor and lineage are shared."""
        return copy.deepcopy(self, weights | {id(shared): shared for shared in (self.processor, self.lineage)})


def _all_spaces(tower: Tower, features: Features) -> Tensor:
    return torch.cat(tower.run_spaces(features), dim=1)
