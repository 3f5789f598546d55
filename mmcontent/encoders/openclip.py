"""The models of the open_clip library."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from safetensors.torch import save_model
from torchvision.transforms import Compose, PILToTensor

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.hf_loading import LOADING_ERRORS, quiet
from mmcontent.encoders.inputs import ImagePreprocessor
from mmcontent.encoders.model_files import require_safetensors
from mmcontent.encoders.openclip_towers import image_tower, is_usual_pooling, text_tower
from mmcontent.encoders.tower import Tower
from mmcontent.records.images import DECODING
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.files import write_json
from mmcontent.utils.logging import warn

CONFIG = "open_clip_config.json"
WEIGHTS = "open_clip_model.safetensors"
WEIGHT_FILES = (  # in the order in which they are sought in a folder
    WEIGHTS,
    "open_clip_pytorch_model.safetensors",
    "model.safetensors",
    "*.safetensors",
    "open_clip_pytorch_model.*",
    "*.bin",
    "*.pth",
)
# The settings that shape embeddings and that the weights' shapes do not show.
FIXED_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode", "fill_color")
FIXED_ARCHITECTURE = ("heads", "head_width", "pool_type", "timm_model_name", "timm_pool", "act_kwargs", "norm_kwargs")


class Processor(NamedTuple):
    transform: Any
    tokenizer: Any
    config: dict[str, Any]


class OpenClip(Encoder):
    """A model with two towers from open_clip (Ilharco et al., 2021)."""

    library = "open_clip"

    @classmethod
    def load_stock(cls, name: str) -> Encoder:
        """Load `ARCH[:TAG]`, `hf-hub:ID` or `local-dir:PATH`. Only a bare `ARCH` may have random weights."""
        is_stored = name.startswith(("hf-hub:", "local-dir:"))
        architecture, _, tag = (name, "", "") if is_stored else name.partition(":")
        if not is_stored and architecture not in open_clip.list_models():
            raise UserError(f"open_clip has no architecture '{architecture}'. See open_clip.list_pretrained().")
        try:
            with quiet(), _quiet_open_clip(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                library_model, processor = _create(architecture, tag, f"open_clip:{name}")
        except LOADING_ERRORS as error:
            fault = first_line(error)
            raise UserError(f"Cannot load open_clip:{name}: {fault}. Check the name and its files.") from None
        if type(library_model) not in (open_clip.CLIP, open_clip.CustomTextCLIP):
            raise UserError(f"open_clip:{name} is a {type(library_model).__name__}. Use a model with just two towers.")
        encoder = cls(library_model.requires_grad_(False), processor)
        if encoder.vocabulary():
            special_ids = getattr(processor.tokenizer, "tokenizer", processor.tokenizer).all_special_ids
            encoder._require_usable_tokenizer(f"open_clip:{name}", library_model.vocab_size, special_ids)
        return encoder

    def save_stock(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        save_model(self.library_model, str(folder / WEIGHTS))
        self.save_settings(folder)

    def save_settings(self, folder: Path) -> None:
        """Write the architecture, the preprocessing and the tokenizer."""
        write_json(folder / CONFIG, {"model_cfg": self.processor.config, "preprocess_cfg": self._preprocessing})
        if hasattr(self.processor.tokenizer, "save_pretrained"):
            self.processor.tokenizer.save_pretrained(folder)

    def build_towers(self) -> tuple[Tower, Tower]:
        transform, tokenizer, config = self.processor
        *resizing, _, normalize = transform.transforms  # the last but one makes a tensor of fractions
        mean = [255 * value for value in normalize.mean]
        std = [255 * value for value in normalize.std]
        prepare = ImagePreprocessor(Compose([*resizing, PILToTensor()]), mean, std)
        image_settings = (DECODING, self._preprocessing, config["vision_cfg"], config.get("quick_gelu"))
        text_settings = (config["text_cfg"], config.get("quick_gelu"))
        model = self.library_model
        return image_tower(model, prepare, image_settings), text_tower(model, tokenizer, text_settings)

    def is_truncated(self, text: str) -> bool:
        return len(self.processor.tokenizer.encode(text, add_special_tokens=True)) > self.library_model.context_length

    def vocabulary(self) -> Mapping[str, int]:
        tokenizer = self.processor.tokenizer
        if isinstance(tokenizer, open_clip.SimpleTokenizer):
            return tokenizer.encoder
        return tokenizer.tokenizer.get_vocab() if hasattr(tokenizer, "tokenizer") else {}

    def fixed_settings(self) -> Any:
        config = self.processor.config
        preprocessing = [self._preprocessing.get(name) for name in FIXED_PREPROCESSING]
        towers = [[config[tower].get(name) for name in FIXED_ARCHITECTURE] for tower in ("vision_cfg", "text_cfg")]
        return self.image.input_size, preprocessing, towers, bool(config.get("quick_gelu"))

    @property
    def _preprocessing(self) -> dict[str, Any]:
        return open_clip.get_model_preprocess_cfg(self.library_model)


def _create(architecture: str, tag: str, name: str) -> tuple[Any, Processor]:
    """The weights are loaded apart from the model, so that their format is checked before anything reads them."""
    config = open_clip.get_model_config(architecture)
    weights = _find_weights(architecture, tag)
    if weights is None:
        warn(f"{name} names no pretrained tag, so its weights are random.")
    else:
        require_safetensors(name, [weights])
    if tag and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu"):
        config["quick_gelu"] = True  # OpenAI's weights need it, which open_clip only warns about
    text = config.get("text_cfg", {})
    if not is_usual_pooling(text.get("pool_type", "argmax"), not text.get("no_causal_mask")):
        config["custom_text"] = True  # a text tower that runs whole must be a module of its own
    library_model, _, transform = open_clip.create_model_and_transforms(
        architecture,
        tag or None,
        load_weights=False,
        pretrained_text=False,
        force_quick_gelu=bool(config.get("quick_gelu")),
        force_custom_text=bool(config.get("custom_text")),
    )
    if weights is not None:
        open_clip.load_checkpoint(library_model, weights)
    return library_model, Processor(transform, open_clip.get_tokenizer(architecture), config)


def _find_weights(architecture: str, tag: str) -> str | None:
    scheme, _, place = architecture.partition(":")
    if scheme == "hf-hub":
        return download_pretrained_from_hf(place)
    if scheme == "local-dir":
        found = [path for pattern in WEIGHT_FILES for path in sorted(Path(place).glob(pattern))]
        if not found:
            raise FileNotFoundError("it has no pretrained weights")
        return str(found[0])
    if not tag:
        return None
    if settings := open_clip.get_pretrained_cfg(architecture, tag):
        return open_clip.download_pretrained(settings)
    if not Path(tag).is_file():
        raise ValueError(f"its tags are {', '.join(open_clip.list_pretrained_tags_by_model(architecture))}")
    return tag


@contextmanager
def _quiet_open_clip() -> Iterator[None]:
    """Within this block, open_clip does not log. It would call the model random, just before its weights load."""
    logger = logging.getLogger("open_clip")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
