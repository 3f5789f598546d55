"""What all families of the transformers library share: safe loading, preprocessing and saving."""

import copy
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import utils as hub_utils
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from mmcontent.encoders.encoder import Encoder
from mmcontent.encoders.inputs import ImagePreprocessor
from mmcontent.encoders.model_files import PICKLE_VARIABLE, allows_pickles, require_safe_for_transformers
from mmcontent.records.images import DECODING
from mmcontent.utils.compat import save_on_any_rank
from mmcontent.utils.errors import UserError, first_line

# What the libraries raise for missing, damaged and mismatched files.
LOADING_ERRORS = (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError)
FIRST_RANK_ONLY = "FSDP_CPU_RAM_EFFICIENT_LOADING"


class TransformersEncoder(Encoder):
    """A model of the transformers library. Its `processor` has an `image_processor` and a `tokenizer`."""

    library = "transformers"

    @classmethod
    def load_stock(cls, name: str) -> Encoder:
        with _explained(name):
            library_model = load_weights(transformers.AutoModel, name, attn_implementation="sdpa")
            processor = cls.load_processor(name)
        return cls.checked(library_model, processor, name)

    @classmethod
    def wrap(cls, library_model: Any, processor: Any) -> Encoder:
        """An encoder of copies of a model and its processor, so that the user's own stay as they are."""
        name = library_model.name_or_path or "The model"
        if processor is None:
            if not library_model.name_or_path:
                raise UserError("The model was not loaded by name, so its processor is unknown. Pass `processor` too.")
            with _explained(name):
                processor = cls.load_processor(name)
        copied = copy.deepcopy(library_model).to("cpu", torch.float32)
        with quiet():
            copied.set_attn_implementation("sdpa")
        return cls.checked(copied, copy.deepcopy(processor), name)

    @classmethod
    @abstractmethod
    def load_processor(cls, name: str) -> Any:
        """The preprocessing and tokenizer of a hub id or a folder."""

    @classmethod
    @abstractmethod
    def checked(cls, library_model: Any, processor: Any, name: str) -> Encoder:
        """The encoder, or a refusal if the processor does not suit the model."""

    def save_stock(self, folder: Path) -> None:
        with quiet():
            save_on_any_rank(self.library_model, folder)
            self.processor.save_pretrained(folder)
            self.processor.image_processor.save_pretrained(folder)  # the file that older readers look for

    def image_preprocessor(self) -> ImagePreprocessor:
        processor = self.processor.image_processor
        scale = 1 / processor.rescale_factor if processor.do_rescale else 1.0
        mean = scale * torch.tensor(processor.image_mean if processor.do_normalize else 0.0).expand(3)
        std = scale * torch.tensor(processor.image_std if processor.do_normalize else 1.0).expand(3)
        return ImagePreprocessor(partial(_resize, processor), mean.tolist(), std.tolist())

    def preprocessing_settings(self) -> tuple[int, dict[str, Any]]:
        """All of the preprocessing, for the cache's key."""
        settings = self.processor.image_processor.to_dict()
        settings.pop("processor_class", None)
        return DECODING, settings

    def fixed_preprocessing(self) -> dict[str, Any]:
        """The preprocessing by named fields alone, for the model's identity."""
        processor = self.processor.image_processor
        preprocessor = self.image_preprocessor()
        return {
            "size": _sides(processor.size) if processor.do_resize else None,
            "crop": _sides(processor.crop_size) if processor.do_center_crop else None,
            "filter": int(processor.resample),
            "colours": [round(value, 3) for value in (*preprocessor.mean, *preprocessor.std)],
        }

    def require_input_size(self, name: str, side: int | None = None) -> None:
        """Refuse preprocessing that does not give every image one size, which is `side` if that is given."""
        wide = tuple(self.image.prepare(Image.new("RGB", (64, 32))).shape[-2:])
        if wide != self.image.input_size or (side and wide != (side, side)):
            wanted = f"{side}×{side}" if side else "one size for all"
            raise UserError(
                f"The preprocessing of {name} makes a wide image {wide[1]}×{wide[0]} pixels, and the model needs "
                f"{wanted}. Put the model's own preprocessor_config.json back."
            )


def load_weights(kind: Any, name: str, **options: Any) -> Any:
    """A frozen model in fp32, from safetensors, with no remote code and no weight left random.

    Where a repository's main branch has only pickles, transformers takes the hub's converted copy.
    """
    require_safe_for_transformers(name)
    with whole_on_every_rank():
        model, report = kind.from_pretrained(
            name,
            dtype=torch.float32,
            use_safetensors=None if allows_pickles() else True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def read_model_type(name: str) -> str:
    with _explained(name):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type


@contextmanager
def whole_on_every_rank() -> Iterator[None]:
    """Within this block, transformers loads all weights in every process.

    By default, an FSDP launch tells it to leave placeholders in all but the first, for a broadcast that we never make.
    """
    launched_with = os.environ.pop(FIRST_RANK_ONLY, None)
    try:
        yield
    finally:
        if launched_with is not None:
            os.environ[FIRST_RANK_ONLY] = launched_with


@contextmanager
def quiet() -> Iterator[None]:
    """Within this block, hide transformers' bars, and its warnings about things that we check ourselves."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    had_hub_bars = not hub_utils.are_progress_bars_disabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()  # and the hub's with it
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
        if had_hub_bars == hub_utils.are_progress_bars_disabled():
            (hub_utils.enable_progress_bars if had_hub_bars else hub_utils.disable_progress_bars)()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except LOADING_ERRORS as error:
        fault = first_line(error)
        if Path(name).is_dir():
            advice = "Check that the folder has all of the model's files"
        elif "safetensors" in fault:
            advice = f"If it has only pickled weights and you trust them, set {PICKLE_VARIABLE}=1"
        else:
            advice = "Check the id and your connection"
        raise UserError(f"Cannot load the model {name}: {fault}. {advice}.") from None


def _resize(image_processor: Any, image: Image.Image) -> Tensor:
    return image_processor(images=image, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]


def _sides(size: Any) -> dict[str, int]:
    return {name: value for name, value in dict(size).items() if value}
