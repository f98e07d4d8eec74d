"""The pods of GPU tasks, before a real API server on loopback. It has no node, so none of them runs."""

import json
import os
import secrets
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.errors import InputError
from pipeline.processes.process import Process
from pipeline.scheduler import kubernetes
from pipeline.suite import Executor
from tests.executors.cluster import require
from tests.scheduler.stack import clean_environment, command, free_port
from tests.waiting import wait_until

SUITE = """
[executors.pods]
gpus = 8

[executors.pods.kubernetes]
image = "registry.example/nightbench:1"
node_selector = { gpu = "h100" }
tolerations = [{ key = "nvidia.com/gpu", operator = "Exists", effect = "NoSchedule" }]
resources = { cpu = 8, memory = "64Gi" }

[cases."one[ü]"]
workload = "torch.train_step"

[cases.four]
workload = "torch.train_step"
gpus = 4

[cases.none]
workload = "torch.train_step"
gpus = 0
"""
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def api(tmp_path):
    require("etcd", "kube-apiserver")
    token, port = secrets.token_hex(), free_port()
    store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (tmp_path / "tokens").write_text(f"{token},test,1,system:masters\n")
    key = ec.generate_private_key(ec.SECP256R1())
    plain = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    (tmp_path / "key").write_bytes(key.private_bytes(serialization.Encoding.PEM, *plain))
    etcd = f"""etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    # A controller would make the namespace's service account, and none runs here.
    server = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={port} --endpoint-reconciler-type=none --cert-dir=certificates --token-auth-file=tokens
        --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file=key
        --service-account-signing-key-file=key --service-cluster-ip-range=10.0.0.0/24
        --disable-admission-plugins=ServiceAccount"""

    with ExitStack() as stack:
        for line in (etcd, server):
            process = Process.spawn(line.split(), variables={"PATH": os.environ["PATH"]}, cwd=tmp_path)
            stack.enter_context(process)

        def connected():
            assert not process.ends_within(0), process.log
            with suppress(OSError, httpx.TransportError):
                trusted = ssl.create_default_context(cafile=tmp_path / "certificates/apiserver.crt")
                options = {"headers": {"Authorization": f"Bearer {token}"}, "verify": trusted, "trust_env": False}
                client = stack.enter_context(httpx.Client(base_url=f"https://127.0.0.1:{port}", timeout=60, **options))
                return client.get("/api/v1/namespaces/default").is_success and client

        yield wait_until(connected, every=0.3)


@pytest.mark.long
def test_the_api_server_accepts_each_pod_with_its_cases_gpus(api, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE)
    environment = clean_environment(AIRFLOW_HOME=tmp_path, AIRFLOW__CORE__EXECUTOR="LocalExecutor,KubernetesExecutor")
    argv = [sys.executable, Path(__file__).with_name("pods.py"), tmp_path / "suite.toml"]
    printed = subprocess.run(argv, env=environment, stdout=subprocess.PIPE, check=True).stdout
    tasks = json.loads(printed.splitlines()[-1])

    def submit(pod):
        return api.post(PODS, params={"dryRun": "All", "fieldValidation": "Strict"}, json=pod)

    gpus = {}
    for task, (executor, pod) in tasks.items():
        reply = submit(pod)
        assert reply.status_code == 201, reply.text
        specification = reply.json()["spec"]
        [container] = specification["containers"]
        if executor is None:
            assert (container["image"], container["resources"]) == ("airflow:1", {})
            continue
        assert (executor, container["image"]) == ("KubernetesExecutor", "registry.example/nightbench:1")
        assert specification["nodeSelector"] == {"gpu": "h100"}
        assert {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"} in specification["tolerations"]
        assert reply.json()["status"]["qosClass"] == "Guaranteed"
        gpus[task.partition("-")[0]] = container["resources"]["limits"].get("nvidia.com/gpu")
    of_whole_executor = {f"{group}.pods": "4" for group in ("confirm", "explain", "tune", "compare")}
    assert gpus == {"measure.one": "1", "measure.four": "4", "measure.none": None} | of_whole_executor

    _, pod = tasks["confirm.pods"]
    pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = "0.5"
    assert submit(pod).status_code == 422  # so the server does check them


@pytest.mark.long
def test_doctor_names_an_airflow_that_starts_no_pods(db, tmp_path):
    (tmp_path / "nightbench.toml").write_text(SUITE)
    (tmp_path / "airflow.cfg").write_text("[core]\nexecutor = LocalExecutor\n")
    environment = clean_environment(
        AIRFLOW_HOME=tmp_path, **{name: os.environ[name] for name in ("NIGHTBENCH_HOME", "NIGHTBENCH_DATABASE_URL")}
    )
    checks = json.loads(command("doctor", "--json", environment=environment, cwd=tmp_path).stdout)["checks"]
    [found] = [(check["state"], check["found"]) for check in checks if check["subject"] == "Kubernetes"]
    assert found == ("fault", "Airflow has only LocalExecutor")


def test_a_task_that_was_meant_for_a_pod_runs_nowhere_else(monkeypatch):
    executor = Executor(name="pods", kubernetes={})
    with pytest.raises(InputError, match="this task is in no pod"):
        kubernetes.require_pod(executor)
    monkeypatch.setenv("AIRFLOW_IS_K8S_EXECUTOR_POD", "True")
    kubernetes.require_pod(executor)
