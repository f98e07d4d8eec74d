"""The first program in a container: it fetches a request from the host, and becomes that program's supervisor.

The request comes over a socket in the folder that is the only argument. So descriptors can come with it, and variables
stay off the command line and out of the runtime's records. If nightbench has died meanwhile, the container just ends.

It runs in the image's Python and imports nothing of ours. An old Python must get far enough to say that it is too old.
"""

import fcntl
import json
import os
import socket
import sys

SOCKET = "socket"
OLDEST_PYTHON = (3, 9)
_MOST_DESCRIPTORS = 250  # in one message; Linux allows 253


def main(folder: str) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"the image has Python {sys.version.split()[0]}, and nightbench needs 3.9 or newer")
    os.chdir(folder)  # A socket's whole path may have only about a hundred characters.
    with socket.socket(socket.AF_UNIX) as host, host.makefile("rb") as lines:
        host.connect(SOCKET)
        host.sendall(str(os.getpid()).encode())
        received = socket.recv_fds(host, 1, _MOST_DESCRIPTORS)[1]
        request = json.loads(lines.readline())

    # Give each descriptor the number that was asked for. First they move aside, so that none overwrites another.
    above_all = max(*received, *request["descriptors"]) + 1
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, above_all) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for index, number in enumerate(request["descriptors"]):
        os.dup2(moved[index], number)

    os.umask(request["umask"])
    os.chdir(request["cwd"])
    os.execve(sys.executable, [sys.executable, *request["arguments"]], {**os.environ, **request["variables"]})


if __name__ == "__main__":
    main(sys.argv[1])
