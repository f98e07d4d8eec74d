"""The sockets at which ranks meet have no password, so on one machine none may be open to the network."""

import shutil
import subprocess

import psutil
import pytest

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # the first one may install a framework


def listening_addresses():
    """Where this process's descendants listen. Only `ss` shows a socket's tie to a device, as in "0.0.0.0%lo"."""
    descendants = [f"pid={child.pid}," for child in psutil.Process().children(recursive=True)]
    rows = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout.splitlines()
    return {row.split()[3].rpartition(":")[0] for row in rows if any(pid in row for pid in descendants)}


@pytest.mark.skipif(not shutil.which("ss"), reason="needs iproute2")
@pytest.mark.parametrize("workload", ["torch.pretrain", "paddle.pretrain"])
def test_ranks_on_one_machine_listen_on_loopback_alone(launcher, workload):
    with launcher.start(workload, data_parallel=2) as running:
        running.steps(1)
        addresses = listening_addresses()
    assert addresses and addresses <= {"127.0.0.1", "[::1]", "0.0.0.0%lo"}
