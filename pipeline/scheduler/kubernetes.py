"""The pod of a GPU task under Airflow's KubernetesExecutor, which lays it over the installation's pod template."""

import importlib.metadata
import os
from typing import Any

from pipeline.errors import InputError
from pipeline.suite import Executor

AIRFLOW_EXECUTOR = "KubernetesExecutor"
GPU = "nvidia.com/gpu"
INSTALL = 'install nightbench with its extra, as in `pip install ".[kubernetes]"`'
ENABLE = f"add {AIRFLOW_EXECUTOR} to Airflow's `[core] executor`"


def is_installed() -> bool:
    return any(importlib.metadata.distributions(name="apache-airflow-providers-cncf-kubernetes"))


def task_options(executor: Executor, gpus: int, airflow_executors: str) -> dict[str, Any]:
    """The operator's arguments for a pod with that many GPUs. `airflow_executors` is Airflow's `[core] executor`."""
    options: dict[str, Any] = {"executor_config": {"pod_override": _pod(executor, gpus)}}
    # Airflow's first executor runs every task that names no other. An entry may be "alias:executor".
    for entry in airflow_executors.split(",")[1:]:
        if entry.strip().endswith(AIRFLOW_EXECUTOR):
            options["executor"] = entry.strip().partition(":")[0]
    return options


def require_pod(executor: Executor) -> None:
    """Airflow's other executors ignore a task's pod, and would file some other machine's numbers under its name."""
    if "AIRFLOW_IS_K8S_EXECUTOR_POD" not in os.environ:
        raise InputError(f"executor {executor.name} has a `kubernetes` table, but this task is in no pod; {ENABLE}")


def _pod(executor: Executor, gpus: int) -> Any:
    try:
        from kubernetes.client import models
    except ImportError:
        raise InputError(f"executor {executor.name} has a `kubernetes` table; {INSTALL}") from None

    table = executor.kubernetes
    assert table
    amounts = table.resources | ({GPU: str(gpus)} if gpus else {})
    # Requests equal limits, so that a measurement gets the same share of its node every night.
    resources = models.V1ResourceRequirements(requests=amounts, limits=dict(amounts))
    container = models.V1Container(name="base", image=table.image, resources=resources if amounts else None)
    specification = models.V1PodSpec(
        containers=[container],
        node_selector=table.node_selector or None,
        tolerations=[models.V1Toleration(**toleration.model_dump()) for toleration in table.tolerations] or None,
    )
    return models.V1Pod(spec=specification)
