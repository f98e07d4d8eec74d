"""Talk to the server that a command case measures."""

import contextlib
import http.client

from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.processes.process import Process
from pipeline.time_limit import TimeLimit

# A later run that is this many times faster than a server's first has met a cache, and not only a warm server.
_CACHED_SPEEDUP = 1.5
_RESET_SECONDS = 60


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


def reset(server: Process, port: int, path: str, limit: TimeLimit) -> None:
    """Have the server forget the last run, by a POST to `path`."""
    require_alive(server, "between two runs")
    limit.check()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=min(limit.left, _RESET_SECONDS))
    try:
        with contextlib.closing(connection):
            connection.request("POST", f"/{path.removeprefix('/')}")
            status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        raise Fault(f"service.reset: {path} gave no answer: {error}") from None
    if not http.HTTPStatus.OK <= status < http.HTTPStatus.MULTIPLE_CHOICES:
        raise Fault(f"service.reset: {path} answered {status}, so the server's cache may still be warm")


def require_cold_cache(first_step: float, later_step: float) -> None:
    """Raise a Fault if a later run of one server was so much faster than its first that a cache must have served it."""
    if first_step > _CACHED_SPEEDUP * later_step:
        raise Fault(
            f"the service's first run took {quantity(first_step, 's')} a step and a later one "
            f"{quantity(later_step, 's')}, as if it had met a warm cache; check its `reset`, have the command warm "
            "the server up before it measures, or leave `runs` out",
            FaultKind.BAD_OUTPUT,
        )
