"""A job that ends while one of Gloo's threads still waits for the GIL, as it may on a busy machine."""

import atexit
import sys
import time

import accelerate  # noqa: F401  (imported before its exit handlers are cleared)
import torch

from mmcontent.utils import distributed


def reduce_and_keep_the_gil():
    torch.distributed.barrier()
    sys.setswitchinterval(100)  # no other thread gets the GIL unless this one lets it go
    if torch.distributed.get_rank() == 1:
        time.sleep(0.1)  # so that the first has dropped its tensor before the collective ends
    torch.distributed.all_reduce(torch.ones(1), async_op=True)
    deadline = time.monotonic() + 0.5
    while time.monotonic() < deadline:
        pass


if __name__ == "__main__":
    atexit._clear()  # other libraries' handlers let the GIL go by chance
    with distributed.init_distributed():
        atexit.register(reduce_and_keep_the_gil)
