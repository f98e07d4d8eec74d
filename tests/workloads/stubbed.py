"""Run a built-in's GPU-only code on CPU ranks, with the frameworks' device checks stubbed.

The launcher would refuse these cases on a CPU, so the tests call `build` themselves. A server imports the framework
once, in the framework's environment, and forks the ranks of each call. This file is both the server and its client.
"""

import contextlib
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from pipeline.worker.contract import Context
from pipeline.worker.fingerprint import fingerprint
from pipeline.workloads.catalog import BUILTINS

ROOT = Path(__file__).parents[2]


class RankFailed(Exception):
    """Holds the rank's traceback."""


class Client:
    def __init__(self, server):
        self._server = server
        self._answers = {}

    def call(self, scenario, ranks=1, **arguments):
        """Call a function of the server's module on each rank, and return what rank 0 returned. Answers are kept."""
        request = json.dumps({"scenario": scenario, "ranks": ranks, "arguments": arguments}, sort_keys=True)
        if request not in self._answers:
            print(request, file=self._server.stdin, flush=True)
            self._answers[request] = json.loads(self._server.stdout.readline())
        answer = self._answers[request]
        if "error" in answer:
            raise RankFailed(answer["error"])
        return answer["result"]


@contextlib.contextmanager
def serving(python, module, variables):
    """Start a server for a module of this folder, whose functions take a Context and the call's arguments."""
    argv = [python, "-m", "tests.workloads.stubbed", f"tests.workloads.{module}"]
    environment = os.environ | variables | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=ROOT, env=environment, text=True, start_new_session=True, **pipes) as server:
        try:
            yield Client(server)
        finally:
            os.killpg(server.pid, signal.SIGTERM)  # The group also holds any rank that hangs.


class Proxy:
    """Stands in for a module or an object, with some of its attributes replaced."""

    def __init__(self, real, **replaced):
        self._real = real
        vars(self).update(replaced)

    def __getattr__(self, name):
        return getattr(self._real, name)


def build(context, workload, params):
    """Build a tiny built-in as a launch does, but without its refusal of what needs a GPU."""
    builtin = BUILTINS[workload]
    builtin.params.needs_gpu = lambda self: None
    module = importlib.import_module(f"pipeline.workloads.{builtin.module}")
    return module.build(builtin.resolve({"size": "tiny"} | params), context)


def take_steps(workload, count):
    """Return the outputs of that many steps."""
    outputs = []
    for _ in range(count):
        outputs += fingerprint(workload.step())
        if workload.between:
            workload.between()
    return outputs


def _serve(module_name):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The frameworks print.
    module = importlib.import_module(module_name)
    for line in sys.stdin:
        request = json.loads(line)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            scenario = getattr(module, request["scenario"])
            answer = _run_ranks(scenario, request["arguments"], request["ranks"], Path(scratch))
        print(json.dumps(answer), file=answers, flush=True)


def _run_ranks(scenario, arguments, ranks, scratch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    processes, pipes = [], []
    for rank in range(ranks):
        receiver, sender = fork.Pipe(duplex=False)
        context = Context(scratch, rank=rank, ranks=ranks, port=port, checking=True)
        processes.append(fork.Process(target=_run_rank, args=(scenario, context, arguments, sender)))
        processes[-1].start()
        sender.close()
        pipes.append(receiver)

    answers = {}
    try:
        while len(answers) < ranks:
            for pipe in multiprocessing.connection.wait([pipe for pipe in pipes if pipe not in answers]):
                answers[pipe] = pipe.recv()
                if "error" in answers[pipe]:
                    return answers[pipe]
        return answers[pipes[0]]
    except EOFError:
        return {"error": "a rank died"}
    finally:
        for process in processes:
            process.kill()
            process.join()


def _run_rank(scenario, context, arguments, sender):
    try:
        sender.send({"result": scenario(context, **arguments)})
    except Exception:
        sender.send({"error": traceback.format_exc(limit=-5)})
    # Rank 0 holds the store at which the ranks meet, so it stays until the server has all the answers, or is gone.
    multiprocessing.parent_process().join()


if __name__ == "__main__":
    _serve(sys.argv[1])
