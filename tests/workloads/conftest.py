"""Built-ins are run as a night runs them, at tiny size, but from fork servers that the whole session shares."""

import contextlib
import functools
import importlib.util
import os
from unittest import mock

import pytest

from pipeline.measure import Side, gpu_count
from pipeline.measure.bench import leased
from pipeline.measure.limits import Limit
from pipeline.measure.servers import Servers
from pipeline.measure.side import Plan
from pipeline.suite import Case, Environment, load_suite
from pipeline.workloads.catalog import BUILTINS


class Launcher:
    def __init__(self, folder, servers):
        self._folder, self._servers = folder, servers
        self.outputs = functools.cache(self._outputs)

    @contextlib.contextmanager
    def start(self, workload, *, checking=False, gpus=0, env=None, environment=None, **params):
        name = BUILTINS[workload].environment
        # An interpreter that has the framework already, as on a GPU host with no network, is used as it is.
        environment = environment or (Environment() if importlib.util.find_spec(name) else None)
        case = Case(
            name=workload,
            workload=workload,
            params={"size": "tiny"} | params,
            env=env or {},
            gpus=gpus,
            root=self._folder,
            environment=environment or load_suite().environments[name],
        )
        # Variables that change from test to test would each get a server of their own.
        with (
            mock.patch.dict(os.environ, PYTEST_CURRENT_TEST="", NIGHTBENCH_HOME=str(self._folder)),
            leased(Plan.make(Side(case)), self._servers, Limit.at(None)) as bench,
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


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with Servers() as servers:
        yield Launcher(tmp_path_factory.mktemp("workloads"), servers)


@pytest.fixture
def two_gpus():
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
