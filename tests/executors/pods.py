"""Print the pod of each task as KubernetesExecutor would make it, from the DAGs as its scheduler would read them.

It is a program, because importing Airflow changes the process.
"""

import json
import sys
from pathlib import Path

from airflow.providers.cncf import kubernetes as provider
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.serialization.serialized_objects import DagSerialization

from pipeline.scheduler.dags import build_dags

TEMPLATE = Path(provider.__file__).parent / "kubernetes_executor_templates/basic_template.yaml"


def pod_of(dag, task):
    pod = PodGenerator.construct_pod(
        dag_id=dag.dag_id,
        task_id=task.task_id,
        pod_id="worker",
        try_number=1,
        kube_image="airflow:1",
        date=None,
        args=["python"],
        pod_override_object=PodGenerator.from_obj(task.executor_config),
        base_worker_pod=PodGenerator.deserialize_model_file(str(TEMPLATE)),
        namespace="default",
        scheduler_job_id="1",
    )
    return PodGenerator.serialize_pod(pod)


if __name__ == "__main__":
    dags = [DagSerialization.from_dict(DagSerialization.to_dict(dag)) for dag in build_dags(sys.argv[1]).values()]
    tasks = {task.task_id: [task.executor, pod_of(dag, task)] for dag in dags for task in dag.tasks}
    print(json.dumps(tasks))
