"""The entry point. It runs a command, and prints a `UserError` as one line with exit status 2."""

import atexit
import ctypes
import gc
import io
import os
import re
import sys
import traceback
import warnings
from typing import NoReturn

from mmcontent.cli.commands import app
from mmcontent.cli.console import show_messages
from mmcontent.utils.errors import UserError
from mmcontent.utils.text import printable

OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|failed to allocate", re.IGNORECASE)

# What to do when memory runs out, by the package whose work was under way. The first that matches applies.
MEMORY_ADVICE = {
    "mmcontent.variants.engines.diffusion": "Lower diffusion.batch_size, or set diffusion.offload=true.",
    "mmcontent.training": "Lower train.micro_batch, or set train.checkpoint_activations=true. The run then resumes.",
    "mmcontent.search.clusters": "Cluster fewer images at a time.",
}


def main() -> None:
    reuse_freed_memory()
    _start_and_end_quickly()
    show_messages()
    warnings.filterwarnings("ignore", message="(Possibly c|C)orrupt EXIF")  # the pixels are read all the same
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows, or an ASCII locale, lacks most letters
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="mmcontent")
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if error.strerror is None:
            raise
        path = f"{error.filename}: " if error.filename else ""
        _fail(f"{path}{error.strerror}. Check the path, its permissions and the free space.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        _fail(f"Out of memory. {_memory_advice(error)}")
    except SystemExit as ended:
        # Only after success: with NCCL this waits for the other processes, which a failure leaves in a collective.
        distributed = sys.modules.get("torch.distributed")
        if not ended.code and distributed and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()
        raise


def _memory_advice(error: BaseException) -> str:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for package, advice in MEMORY_ADVICE.items():
        if any(module.startswith(package) for module in modules):
            return advice
    if "CUDA" in str(error):
        return "Stop other programs on the GPU, use a smaller model, or run on the CPU with ACCELERATE_USE_CPU=true."
    return "Stop other programs, use a smaller model, or give the command less data at a time."


def _fail(message: str) -> NoReturn:
    # Every process prints the error, since a launcher may end the others as soon as the first one exits.
    where = f" (rank {os.environ['RANK']})" if os.environ.get("RANK", "0") != "0" else ""
    print(f"Error{where}: {printable(message)}", file=sys.stderr)
    sys.exit(2)


def _start_and_end_quickly() -> None:
    gc.set_threshold(20_000)  # imports make a million objects that stay, and each full collection walks them all
    atexit.register(gc.freeze)  # so would the last one
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again slows a CPU run."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 2**27)
        mallopt(trim_threshold, 2**29)
