"""Start Paddle's process groups among the launcher's ranks. On one node, they use only loopback."""

import contextlib
import os
import socket
import time
from pathlib import Path
from typing import Any

import paddle
from paddle.distributed import fleet

from ...worker.contract import Context, Unsupported


def init_process_groups(
    context: Context, *, data: int = 1, sharding: int = 1, tensor: int = 1, pipeline: int = 1
) -> Any:
    """Join the other ranks, and return fleet's groups. The arguments give the ranks of each kind of parallelism."""
    address = f"{context.address}:{context.port}"
    os.environ.update(
        MASTER_ADDR=context.address,
        MASTER_PORT=str(context.port),
        PADDLE_MASTER=address,
        PADDLE_TRAINER_ID=str(context.rank),
        # Fleet counts the endpoints, but dials none of them.
        PADDLE_TRAINER_ENDPOINTS=",".join([address] * context.ranks),
        PADDLE_CURRENT_ENDPOINT=address,
        PADDLE_DISTRI_BACKEND="nccl" if context.gpus else "gloo",
        PADDLE_TRAINERS_NUM=str(context.ranks),
        FLAGS_selected_gpus=str(context.local_rank),
    )
    if context.nodes == 1:
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        _open_store(context)
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {
        "dp_degree": data,
        "sharding_degree": sharding,
        "mp_degree": tensor,
        "pp_degree": pipeline,
    }
    fleet.init(is_collective=True, strategy=strategy, log_level="WARNING")
    return fleet.get_hybrid_communicate_group()


def _open_store(context: Context) -> None:
    """Open the store at which the ranks meet, and tie it to loopback before the other ranks connect.

    Paddle's store has no password, and no setting for where it listens.
    """
    opened = context.scratch / "store-is-open"
    while context.rank != 0 and not opened.exists():  # Paddle itself would try again only after 3 seconds.
        time.sleep(0.01)
    # Told of the other ranks, the store would wait for them while it is still open to the network.
    os.environ["PADDLE_TRAINERS_NUM"] = "1"
    paddle.base.core.create_or_get_global_tcp_store()
    os.environ["PADDLE_TRAINERS_NUM"] = str(context.ranks)
    if context.rank == 0:
        _tie_to_loopback(context.port)
    opened.touch()


def _tie_to_loopback(port: int) -> None:
    """Find this process's socket that listens on the port, and let it accept loopback connections alone."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError), socket.fromfd(int(descriptor.name), socket.AF_INET, 0) as found:
            listens = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and found.getsockname()[1] == port:
                found.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                return
    raise Unsupported("Paddle's store would be open to the network: its socket cannot be tied to loopback here")
