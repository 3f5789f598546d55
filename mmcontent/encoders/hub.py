"""Getting a model's files from a folder or the hub, loading its weights safely, and explaining a failure."""

import errno
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub import utils as hub_utils
from safetensors import SafetensorError

from mmcontent.encoders.names import hub_id, local_folder
from mmcontent.utils.devices import best_device
from mmcontent.utils.errors import UserError, first_line
from mmcontent.utils.private_apis import download_converted_weights

PICKLE_VARIABLE = "MMCONTENT_ALLOW_PICKLE"
FIRST_RANK_ONLY = "FSDP_CPU_RAM_EFFICIENT_LOADING"

CONFIG_FILES = ("config.json", "open_clip_config.json", "adapter_config.json", "modules.json")
SMALL_FILES = ("*.json", "*.txt", "*.model", "README.md", "style_heads.safetensors")
SAFETENSORS = ("model.safetensors", "model-*.safetensors")
PICKLES = ("pytorch_model*.bin",)

# What the libraries raise for missing, damaged and mismatched files.
LOADING_ERRORS = (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError, hub_errors.HTTPError)


def download(repo: str, revision: str | None = None, patterns: Sequence[str] = SMALL_FILES) -> Path:
    """Download a repository's matching files, and return their folder in the hub's cache, named after the commit.

    When the hub cannot be reached, the folder is returned with whatever it holds.
    """
    try:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=[*CONFIG_FILES, *patterns]))
    except hub_errors.LocalEntryNotFoundError:
        for name in CONFIG_FILES:
            if isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
                return Path(cached).parent
        raise


def download_weights(repo: str, snapshot: Path, subfolder: str = "") -> None:
    """Add a transformers model's weights to the folder that `download` gave."""
    download(repo, snapshot.name, [Path(subfolder, name).as_posix() for name in SAFETENSORS])
    if has_weights(snapshot / subfolder) or _converted_copy(snapshot):
        return
    if allows_pickles():
        download(repo, snapshot.name, [Path(subfolder, name).as_posix() for name in PICKLES])
    elif not subfolder:
        with suppress(*LOADING_ERRORS):  # loading reports that there are no weights
            download_converted_weights(repo)


def find_file(model: str | Path, filename: str, revision: str | None = None) -> Path | None:
    """One file of a model, downloaded if need be. None if it has no such file, or the hub cannot be reached."""
    if folder := local_folder(model):
        return folder / filename if (folder / filename).is_file() else None
    if (repo := hub_id(model)) is None:
        return None
    try:
        cached = try_to_load_from_cache(repo, filename, revision=revision)
        if cached is None:
            return Path(hf_hub_download(repo, filename, revision=revision))
    except LOADING_ERRORS:
        return None
    return Path(cached) if isinstance(cached, str) else None  # the cache also knows which files do not exist


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in SAFETENSORS)


def load_weights(kind: Any, name: str, **options: Any) -> Any:
    """A frozen model of the transformers class `kind`, in fp32, with no remote code and no weight left random."""
    from transformers import AutoConfig  # imported late, so that errors in a recipe are reported quickly

    folder = local_folder(name)
    if folder is None:
        folder = download(name)
        download_weights(name, folder)
    if not has_weights(folder) and (converted := _converted_copy(folder)):
        options = {"config": AutoConfig.from_pretrained(folder, trust_remote_code=False)} | options
        folder = converted
    _require_safe_folder(name, folder)
    with whole_on_every_rank():
        model, report = kind.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=None if allows_pickles() else True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"it lacks {len(missing)} weights, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    """As `load_weights`, on the best device. Run the model under `devices.inference`."""
    return load_weights(kind, name, **options).to(best_device())


def allows_pickles() -> bool:
    return os.environ.get(PICKLE_VARIABLE) == "1"


def require_safetensors(model: str, filenames: Sequence[str]) -> None:
    """Refuse weight files of any other format, unless the user has allowed them."""
    is_safe = all(name.endswith((".safetensors", ".safetensors.index.json")) for name in filenames)
    if not (is_safe or allows_pickles()):
        raise UserError(
            f"{model} has only pickled weights, which can run code as they load. "
            f"If you trust them, set {PICKLE_VARIABLE}=1; `mmcontent export` then makes a safe copy."
        )


def loading(key: str, name: str, otherwise: str) -> Any:
    """`explained` for the model that a recipe key names. `otherwise` says how to do without it."""
    return explained(name, f"{key}={name}", f", {otherwise}")


@contextmanager
def explained(name: str, subject: str | None = None, otherwise: str = "") -> Iterator[None]:
    """Load the model `name` quietly within this block. A failure becomes a `UserError` with its cause and fix."""
    try:
        with quiet(), whole_on_every_rank():
            yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except LOADING_ERRORS as error:
        raise UserError(f"Cannot load {subject or f'the model {name}'}: {_cause(error, name)}{otherwise}.") from None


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
    from transformers.utils import logging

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


def _converted_copy(snapshot: Path) -> Path | None:
    """The cached pull request in which the hub converted this repository's pickled weights to safetensors."""
    if snapshot.parent.name != "snapshots":
        return None
    requests = sorted(snapshot.parents[1].glob("refs/refs/pr/*"), key=os.path.getmtime, reverse=True)
    return next(filter(has_weights, (snapshot.parent / request.read_text().strip() for request in requests)), None)


def _require_safe_folder(name: str, folder: Path) -> None:
    """Refuse a folder of pickles, and the files that would lead transformers to one despite `use_safetensors`."""
    named = []
    if config := find_file(folder, "config.json"):
        named.append(json.loads(config.read_bytes()).get("transformers_weights") or "model.safetensors.index.json")
    if named and named[0].endswith(".json") and (index := find_file(folder, named[0])):
        named += json.loads(index.read_bytes())["weight_map"].values()
    if find_file(folder, "adapter_config.json") and not find_file(folder, "adapter_model.safetensors"):
        named.append("adapter_model.bin")
    if not any(folder.glob("*.safetensors")):
        named += [path.name for pattern in PICKLES for path in folder.glob(pattern)]
    require_safetensors(name, named)


def _cause(error: BaseException, name: str) -> str:
    """What went wrong and what to do. The libraries wrap the original error, so the whole chain is searched."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)

    def has(*kinds: type) -> bool:
        return any(isinstance(one, kinds) for one in chain)

    if has(hub_errors.GatedRepoError):
        return "its repository is gated. Accept the terms on its page on the hub, and run `hf auth login`"
    if has(hub_errors.RepositoryNotFoundError):
        return "the hub has no such repository, or it is private. Check the id, or run `hf auth login`"
    if has(hub_errors.RevisionNotFoundError):
        return "the hub has no such revision of it. Check the revision"
    if refusal := next((one for one in chain if isinstance(one, hub_errors.HfHubHTTPError)), None):
        return f"the hub answered with status {refusal.response.status_code}. Check the id, or try again later"
    if has(hub_errors.LocalEntryNotFoundError, hub_errors.HTTPError, ConnectionError):
        return "it is not in the cache, and the hub cannot be reached. Check your connection and HF_HUB_OFFLINE"
    if any(getattr(one, "errno", None) in (errno.ENOSPC, errno.EDQUOT) for one in chain):
        return "the disk is full. Free some space, or set HF_HOME to a folder with room"
    if any("allocate memory" in str(one) for one in chain):
        return "there is not enough memory for it. Use a smaller model"
    fault = first_line(error)
    if local_folder(name):
        return f"{fault}. Check that the folder has all of the model's files"
    if "safetensors" in fault:
        return (
            f"{fault}. Check your connection, or if it has only pickled weights and you trust them, "
            f"set {PICKLE_VARIABLE}=1"
        )
    return f"{fault}. Check the name and its files"
