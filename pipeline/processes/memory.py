"""How much more of the host's memory this process and its children may take."""

import contextlib
from pathlib import Path

import psutil

_OWN_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_memory() -> float:
    """Return the bytes that are left on the host, or under the limit of a pod or a Slurm job if that is less.

    A container sees the whole host's memory, and may be killed as a whole when it passes its own limit.
    """
    left = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controllers in ("", "memory"):  # of cgroup version 2, and of version 1
                for group in (Path(own), *Path(own).parents):
                    with contextlib.suppress(OSError, KeyError, ValueError):  # That group has no limit.
                        left.append(_left_in(_MOUNT / controllers / group.relative_to("/"), bool(controllers)))
    return min(left)


def _left_in(group: Path, is_version_1: bool) -> int:
    """The group's limit, less what its processes hold. Cached files do not count, as the kernel drops them first."""
    limit_file, held = ("memory.limit_in_bytes", "total_rss") if is_version_1 else ("memory.max", "anon")
    usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    return int((group / limit_file).read_text()) - int(usage[held])
