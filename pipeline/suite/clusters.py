"""The keys of an executor on a cluster: its `slurm` table, or its `kubernetes` table."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict

from pipeline.results import Document

# The options of `sbatch` that nightbench must decide itself, with what to write in their place.
_OWN_OPTIONS = {
    "write `nodes` in the case": "nodes ntasks ntasks-per-node ntasks-per-gpu array",
    "write `gpus` in the case, and `gpu_type` here": "gpus gpus-per-node gpus-per-task gpus-per-socket",
    "set the variable SLURM_CLUSTERS": "clusters",
    "write `env` in the case": "export export-file get-user-env",
    "leave it out": "job-name output error chdir wrap requeue no-requeue no-kill wait parsable test-only",
}


def _sbatch_options(table: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
    """Spell the keys as `sbatch` does, and refuse those that would break a job. Slurm checks the rest."""
    options = {key.replace("_", "-"): value for key, value in table.items()}
    for advice, names in _OWN_OPTIONS.items():
        if taken := options.keys() & names.split():
            raise ValueError(f"nightbench sets --{min(taken)} itself; {advice}")
    if any(resource.partition(":")[0] == "gpu" for resource in str(options.get("gres", "")).split(",")):
        raise ValueError("nightbench asks for the GPUs itself; write `gpus` in the case, and `gpu_type` here")
    return options


def _plain_values(table: object) -> object:
    for key, value in table.items() if isinstance(table, dict) else []:
        if not isinstance(value, str | int):
            raise ValueError(f"{key} must be text as `sbatch` takes it, a whole number, or true")
    return table


# The long options of `sbatch`, and `gpu-type`.
SlurmOptions = Annotated[dict[str, str | int | bool], BeforeValidator(_plain_values), AfterValidator(_sbatch_options)]


class Toleration(Document):
    """As in a pod's specification."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = None


class Kubernetes(Document):
    """What the pods of an executor's GPU tasks have, beyond Airflow's pod template."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str | None = None
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []
    resources: dict[str, str] = {}  # besides the GPUs, such as cpu and memory
