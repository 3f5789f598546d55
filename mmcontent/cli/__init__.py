"""The command line: parse, call, print."""

import ctypes
import io
import os
import re
import sys
from typing import NoReturn

from mmcontent.cli.commands import app
from mmcontent.errors import UserError


def main() -> None:
    _reuse_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows, or an ASCII locale, lacks most letters
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="mmcontent")
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        if error.strerror is None:
            raise
        _fail(f"{error.filename or 'A file'}: {error.strerror}. Check the path, its permissions and the free space.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        _fail("Out of memory. Lower train.micro_batch or set train.checkpoint_activations=true; the run then resumes.")
    finally:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()


def _fail(message: str) -> NoReturn:
    # Every process speaks, since a launcher may end the others as soon as the first one exits.
    where = f" (rank {os.environ['RANK']})" if os.environ.get("RANK", "0") != "0" else ""
    print(f"Error{where}: {message}", file=sys.stderr)
    sys.exit(2)


def _reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again slows a CPU run."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 2**27)
        mallopt(trim_threshold, 2**29)
