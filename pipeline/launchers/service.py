"""Wait for the server that a command case measures."""

import contextlib
import http.client

from pipeline.faults import Fault
from pipeline.processes.process import Process


def is_ready(server: Process, port: int, path: str | None) -> bool:
    """After a short wait, whether `path` answers 200 or, without one, the port is open."""
    server.ends_within(0.05)
    require_alive(server, "before it was ready")
    # Not urllib, which would ask the environment's proxy for a port of this machine.
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.connect()
        if path is None:
            return True
        connection.request("GET", f"/{path.removeprefix('/')}")
        return connection.getresponse().status == http.client.OK
    return False


def require_alive(server: Process, when: str) -> None:
    if server.ends_within(0):
        death = server.death()
        raise Fault(f"the service ended {when}: {death.reason}", death.kind)
