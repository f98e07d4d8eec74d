"""Environment variables: which a launch gets, and which a result records."""

import os
import re
from collections.abc import Mapping

from pipeline.masking import Mask

# A workload has no use for these, and they hold the passwords of the databases.
_OURS = re.compile(r"AIRFLOW_|NIGHTBENCH_DATABASE_URL")
_AFFECTS_SPEED = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NCCL|NVIDIA_TF32|OMP|KMP|MKL|OPENBLAS|PYTORCH|TORCH\w*|TRITON|FLAGS|VLLM|XLA|MALLOC)_|LD_PRELOAD"
)
# These name a place on one machine, so they neither explain a change nor can be restored on another.
_LOCAL = re.compile(r"VISIBLE_DEVICES|_(DIR|HOME|PATH|ROOT|VERSION)$")


def for_launch(
    declared: Mapping[str, str], recorded: Mapping[str, str] | None = None, inherited: Mapping[str, str] | None = None
) -> dict[str, str]:
    """This process's variables, or else the `inherited` ones, with the declared ones.

    Those `recorded` by an earlier result replace today's.
    """
    variables = {name: value for name, value in (inherited or os.environ).items() if not _OURS.match(name)} | dict(
        declared
    )
    if recorded is not None:
        today = to_record(variables, declared)
        variables = {name: value for name, value in variables.items() if name not in today} | dict(recorded)
    # One hash seed, so that the order of sets is no difference between two nights or two sides.
    return {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"} | variables


def to_record(variables: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    """The variables that a result records: those declared or known to affect speed, unless they hold a secret."""
    mask = Mask(variables)
    return {
        name: value
        for name, value in sorted(variables.items())
        if name in declared or affects_speed(name)
        if mask.may_record(name, value)
    }


def affects_speed(name: str) -> bool:
    """Whether a variable is known to affect speed, and means the same on any machine."""
    return bool(_AFFECTS_SPEED.match(name)) and not _LOCAL.search(name)
