"""The models of the open_clip library."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
import torch
from open_clip.pretrained import download_pretrained_from_hf
from open_clip.tokenizer import HFTokenizer
from safetensors.torch import save_model
from torchvision.transforms import Compose, PILToTensor

from mmcontent.encoders import hub
from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.inputs import ImagePreprocessor
from mmcontent.encoders.openclip_towers import image_tower, is_usual_pooling, text_tower
from mmcontent.encoders.tower import Tower
from mmcontent.records.images import DECODING
from mmcontent.utils.errors import UserError
from mmcontent.utils.files import write_json
from mmcontent.utils.logging import silenced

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
PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
FIXED_PREPROCESSING = (*PREPROCESSING, "fill_color")
FIXED_ARCHITECTURE = ("heads", "head_width", "pool_type", "timm_model_name", "timm_pool", "act_kwargs", "norm_kwargs")


class Processor(NamedTuple):
    transform: Any
    tokenizer: Any
    config: dict[str, Any]


class Location(NamedTuple):
    """Where a model comes from."""

    architecture: str  # a built-in one, or `local-dir:PATH`
    weights: Path
    settings: Mapping[str, Any] = {}  # the preprocessing and activation of these weights, for a built-in architecture
    revision: str | None = None


class OpenClip(Encoder):
    """A model with two towers from open_clip (Ilharco et al., 2021)."""

    library = "open_clip"

    @classmethod
    def load_stock(cls, name: str, revision: str | None = None) -> Encoder:
        """Load `ARCH:TAG`, `ARCH:FILE`, `hf-hub:ID` or `local-dir:PATH`. `revision` applies to weights on the hub."""
        # open_clip would log that the model is random, just before its weights load.
        with hub.explained(f"open_clip:{name}"), silenced("open_clip"), torch.random.fork_rng(devices=[]):
            source = _locate(name, revision)
            hub.require_safetensors(f"open_clip:{name}", [source.weights.name])
            library_model, processor = _create(source)
        if type(library_model) not in (open_clip.CLIP, open_clip.CustomTextCLIP):
            raise UserError(f"open_clip:{name} is a {type(library_model).__name__}. Use a model with just two towers.")
        encoder = cls(library_model.requires_grad_(False), processor)
        encoder.revision = source.revision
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


def _locate(name: str, revision: str | None) -> Location:
    """Locate the weights here, because open_clip would fall back to random ones, and would load pickles."""
    first, _, rest = name.partition(":")
    if first == "local-dir":
        return Location(f"local-dir:{Path(rest).expanduser()}", _weights_in(Path(rest).expanduser()))
    if first == "hf-hub":
        snapshot = hub.download(rest, revision)
        if not (snapshot / CONFIG).is_file():
            raise UserError(f"{rest} has no {CONFIG}. If it is a transformers model, name it as just {rest}.")
        return Location(f"local-dir:{snapshot}", _download_weights(f"{rest}/", snapshot.name), revision=snapshot.name)
    if first not in open_clip.list_models():
        raise UserError(f"open_clip has no architecture '{first}'. See open_clip.list_pretrained().")
    if settings := rest and open_clip.get_pretrained_cfg(first, rest):
        if not settings.get("hf_hub"):
            return Location(first, Path(open_clip.download_pretrained(settings)), settings)
        weights = _download_weights(settings["hf_hub"], revision)
        return Location(first, weights, settings, weights.parent.name)
    if (file := Path(rest).expanduser()).is_file():
        return Location(first, file, _settings_for_file(first, file))
    tags = ", ".join(open_clip.list_pretrained_tags_by_model(first)) or "none"
    raise UserError(
        f"open_clip:{name} names no pretrained weights. Use open_clip:{first}:TAG, where its tags are {tags}; "
        f"or open_clip:{first}:FILE."
    )


def _weights_in(folder: Path) -> Path:
    found = [path for pattern in WEIGHT_FILES for path in sorted(folder.glob(pattern))]
    if not found:
        raise FileNotFoundError("it has no pretrained weights")
    return found[0]


def _download_weights(place: str, revision: str | None) -> Path:
    """`place` is `OWNER/NAME/FILE`, where an empty FILE means the usual one."""
    repo, _, filename = place.rpartition("/")
    try:
        return Path(download_pretrained_from_hf(repo, filename or None, revision))
    except FileNotFoundError as error:
        raise error from error.__context__  # the hub's own error, which tells the cause


def _settings_for_file(architecture: str, file: Path) -> Mapping[str, Any]:
    """A checkpoint holds only weights. Take the rest from a config beside it, or from the architecture's tags."""
    config = file.with_name(CONFIG)
    stated = json.loads(config.read_bytes()) if config.is_file() else {}
    if stated.get("preprocess_cfg"):
        return stated["preprocess_cfg"] | {"quick_gelu": stated.get("model_cfg", {}).get("quick_gelu")}
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    each = [{key: open_clip.get_pretrained_cfg(architecture, tag).get(key) for key in PREPROCESSING} for tag in tags]
    if any(one != each[0] for one in each):
        raise UserError(
            f"The pretrained {architecture} models differ in their preprocessing, so that of {file} is not known. "
            f'Copy the {CONFIG} of the model that it came from to {config}, or write its "preprocess_cfg" there.'
        )
    return each[0] if each else {}


def _create(source: Location) -> tuple[Any, Processor]:
    config = open_clip.get_model_config(source.architecture)
    if source.settings.get("quick_gelu"):
        config["quick_gelu"] = True  # OpenAI's weights need it, which open_clip only warns about
    text = config.get("text_cfg", {})
    if not is_usual_pooling(text.get("pool_type", "argmax"), not text.get("no_causal_mask")):
        config["custom_text"] = True  # a text tower that runs whole must be a module of its own
    library_model, _, transform = open_clip.create_model_and_transforms(
        source.architecture,
        load_weights=False,
        pretrained_text=False,
        force_quick_gelu=bool(config.get("quick_gelu")),
        force_custom_text=bool(config.get("custom_text")),
        **{f"image_{key}": source.settings.get(key) for key in PREPROCESSING},
    )
    open_clip.load_checkpoint(library_model, str(source.weights))
    return library_model, Processor(transform, _tokenizer(source, text), config)


def _tokenizer(source: Location, text: dict[str, Any]) -> Any:
    """A repository may name another one's tokenizer instead of holding a copy, which `local-dir:` would miss."""
    is_snapshot = source.revision and source.architecture.startswith("local-dir:")
    if is_snapshot and text.get("hf_tokenizer_name") and not any(source.weights.parent.glob("tokenizer*")):
        options = text.get("tokenizer_kwargs", {}) | {"trust_remote_code": False}
        length = text.get("context_length", open_clip.tokenizer.DEFAULT_CONTEXT_LENGTH)
        return HFTokenizer(text["hf_tokenizer_name"], length, tokenizer_mode=text.get("tokenizer_mode"), **options)
    return open_clip.get_tokenizer(source.architecture)
