"""Find out how far ahead of the steps a workload's data loaders may be."""

from __future__ import annotations

import gc
import queue
import sys


def prefetched_batches() -> int:
    """The depth of the deepest torch DataLoader, or of the fullest bounded queue, in this process."""
    torch_loader = getattr(sys.modules.get("torch.utils.data.dataloader"), "_MultiProcessingDataLoaderIter", ())
    depths = [0]
    for found in gc.get_objects():
        kind = type(found)  # `isinstance` would run the code of lazy proxies
        if issubclass(kind, torch_loader):
            depths.append(getattr(found, "_num_workers", 0) * getattr(found, "_prefetch_factor", 0))
        elif issubclass(kind, queue.Queue) and getattr(found, "maxsize", 0) > 0:
            depths.append(found.qsize())
    return max(depths)
