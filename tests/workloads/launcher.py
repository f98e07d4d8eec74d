"""Built-ins are run as a night runs them, at tiny size, but with far fewer imports."""

import contextlib
import functools
import importlib.util
import os
from dataclasses import replace
from unittest import mock

from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import leased
from pipeline.suite import Case, Environment, load_suite
from pipeline.time_limit import TimeLimit
from pipeline.workloads.catalog import BUILTINS

VLLM = ("vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker", "vllm.model_executor.models.minicpm")
HOW_TO_START = PreparedSide.how_to_start


def fork_on_a_cpu(plan, cores, placement):
    """In place of `PreparedSide.how_to_start`, where vLLM and each of several ranks import their framework anew."""
    recipe, target = HOW_TO_START(plan, cores, placement)
    if placement["CUDA_VISIBLE_DEVICES"]:
        return recipe, target
    return replace(recipe, preload=BUILTINS[target["builtin"]].preload or VLLM), target


class Launcher:
    def __init__(self, folder, servers):
        self._folder, self._servers = folder, servers
        self.outputs = functools.lru_cache(None, typed=True)(self._outputs)  # or true would stand for 1

    def plan(self, workload, *, gpus=0, env=None, environment=None, **params):
        name = BUILTINS[workload].environment
        # An interpreter that has the framework already, as on a GPU host with no network, is used as it is.
        environment = environment or (Environment() if importlib.util.find_spec(name) else None)
        case = Case(
            name=workload,
            workload=workload,
            params={"size": "tiny"} | params,
            env={"OMP_NUM_THREADS": "1"} | (env or {}),
            gpus=gpus,
            root=self._folder,
            environment=environment or load_suite().environments[name],
        )
        return PreparedSide.make(Side(case), None, TimeLimit())

    @contextlib.contextmanager
    def start(self, workload, *, checking=False, **settings):
        # Variables that change from test to test would each get a server of their own.
        with (
            mock.patch.dict(os.environ, PYTEST_CURRENT_TEST="", NIGHTBENCH_HOME=str(self._folder)),
            mock.patch.object(PreparedSide, "how_to_start", fork_on_a_cpu),
            leased(self.plan(workload, **settings), self._servers, TimeLimit.at(None)) as bench,
            bench.start({}, checking=checking) as running,
        ):
            yield running

    def run(self, workload, steps=3, **settings):
        """The result of one launch."""
        with self.start(workload, **settings) as running:
            running.steps(steps)
            return running.finish()

    def _outputs(self, workload, **settings):
        return self.run(workload, checking=True, **settings).launches[0].outputs
