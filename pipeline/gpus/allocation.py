"""The nodes of the Slurm job that this process is, if it is one of nightbench's."""

_nodes: list[str] = []


def enter(names: list[str]) -> None:
    """Say that this process is such a job. It runs on the first of these nodes."""
    _nodes[:] = names


def nodes() -> list[str]:
    """The job's nodes, starting with this one. There are none outside a job."""
    return list(_nodes)


def node_count() -> int:
    return len(_nodes) or 1
