"""Find out how far ahead of the steps a workload's data loaders may be."""

from __future__ import annotations

import gc
import queue
import sys
import threading

_DEEPEST_QUEUE = 256  # A queue that holds more is likelier to be for log lines or requests than for batches.


def has_threads() -> bool:
    """Whether other threads may work between the steps. tqdm leaves one behind that only sleeps."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    return any(not type(thread).__module__.startswith("tqdm.") for thread in others)


def prefetched_batches() -> int:
    """The depth of the deepest torch DataLoader or bounded queue in this process."""
    torch_loader = getattr(sys.modules.get("torch.utils.data.dataloader"), "_MultiProcessingDataLoaderIter", ())
    depths = [0]
    for found in gc.get_objects():
        kind = type(found)  # `isinstance` would run the code of lazy proxies
        if issubclass(kind, torch_loader):
            depths.append(getattr(found, "_num_workers", 0) * getattr(found, "_prefetch_factor", 0))
        elif issubclass(kind, queue.Queue):
            depths.append(min(getattr(found, "maxsize", 0), _DEEPEST_QUEUE))
    return max(depths)
