"""What happens to a made-up team in three months. Nights are counted from 0, and the last is today's."""

import hashlib
import math
from dataclasses import dataclass, field

from pipeline.results import Params, Software
from pipeline.results.software import Snapshot

NIGHTS = 90
LAST_NIGHT = NIGHTS - 1

H100, A100, L40S = "NVIDIA H100", "NVIDIA A100", "NVIDIA L40S"
STEP_OVER_H100 = {H100: 1.0, A100: 1.9, L40S: 2.3}
CLUSTER, WORKSTATION = "cluster", "workstation"

# The nights on which something happens.
MASK_COPIED, MASK_COPY_REVERTED = 22, 28
NEW_ROUTER, ROUTER_ACCEPTED = 37, 42
TRANSFORMERS_UPGRADE = 49
FAN_FAILED = 70  # on the cluster; the night is excluded
TORCH_UPGRADE, TUNED = 79, 82
UNCOMMITTED_EDIT = 84
BATCH_DOUBLED = 85
NEW_SAMPLER = 86
DATA_SET_MOVED = 87
SLOW_HOST = [*range(55, 60), 88, 89]  # on the workstation
HOST_SLOWDOWN = 1.5

_SUBJECTS = {
    MASK_COPIED: "Copy the attention mask for each layer",
    MASK_COPY_REVERTED: "Share one attention mask again",
    NEW_ROUTER: "Route tokens in fp32",
    BATCH_DOUBLED: "Double the batch of the ERNIE benchmark",
    NEW_SAMPLER: "Sample with top-p by default",
}
_OTHER_SUBJECTS = ["Tidy the logging", "Fix a typo in the docs", "Add a test of checkpoints", "Rename a helper"]

WINNER: Params = {"precision": "bf16", "fused_attention": True, "cuda_graph": True}
WINNER_GAIN = 0.54


@dataclass(frozen=True)
class Change:
    """From this night on, a step takes this many times as long: everywhere, or on one model only."""

    night: int
    factor: float
    only_on: str | None = None


@dataclass(frozen=True)
class DemoCase:
    name: str
    owner: str
    tags: list[str]
    step: float  # seconds on an H100, at first
    items: int = 1
    changes: list[Change] = field(default_factory=list)
    executors: tuple[str, ...] = (CLUSTER,)
    is_host_bound: bool = False
    first_night: int = 0
    doubles_batch_on: int = NIGHTS
    fails_from: int = NIGHTS

    def cost(self, night: int, hardware: str) -> float:
        """How many times as long as at first the software of this night takes for an item."""
        felt = [change for change in self.changes if change.night <= night and change.only_on in (None, hardware)]
        return math.prod(change.factor for change in felt)

    def batch_size(self, night: int) -> int:
        return self.items * (2 if night >= self.doubles_batch_on else 1)


_BOTH = (CLUSTER, WORKSTATION)
TUNED_CASE = DemoCase("bert-base.train[eager]", "training", ["bert"], 0.034, 8, [Change(TORCH_UPGRADE, 1.22)], _BOTH)
CASES = [
    TUNED_CASE,
    DemoCase("bert-base.train[compiled]", "training", ["bert", "compiled"], 0.028, 8, [Change(TORCH_UPGRADE, 1.14)]),
    DemoCase(
        "bert-large.pretrain",
        "training",
        ["bert"],
        0.61,
        256,
        [Change(MASK_COPIED, 1.09), Change(MASK_COPY_REVERTED, 1 / 1.09)],
    ),
    DemoCase(
        "ernie-nano.train[cinn]",
        "training",
        ["compiled"],
        0.0061,
        16,
        executors=_BOTH,
        is_host_bound=True,
        doubles_batch_on=BATCH_DOUBLED,
    ),
    DemoCase("gpt2-medium.generate", "serving", ["llm"], 0.26, 4, [Change(TRANSFORMERS_UPGRADE, 0.82)], _BOTH),
    DemoCase("gpt2-xl.generate[vllm]", "serving", ["llm"], 0.41, 4, [Change(NEW_SAMPLER, 1.07, only_on=H100)], _BOTH),
    DemoCase("minicpm.moe[fused]", "kernels", ["llm"], 0.0047, 4096, [Change(NEW_ROUTER, 1.06)]),
    DemoCase("minicpm.moe[loop]", "kernels", ["llm"], 0.0058, 4096, executors=(WORKSTATION,), is_host_bound=True),
    DemoCase("resnet.data-loader", "data", ["vision"], 0.12, 64, executors=(WORKSTATION,), fails_from=DATA_SET_MOVED),
]


def hardware(executor: str, night: int) -> str:
    """The cluster hands out whichever card is free, which on every fourth night is an older one."""
    if executor == WORKSTATION:
        return L40S
    return A100 if night % 4 == 3 else H100


def software(night: int) -> Software:
    """Two nights in three have a new commit."""
    committed = night - 1 if night % 3 == 0 and night > 0 else night
    commit = hashlib.sha1(f"commit {committed}".encode(), usedforsecurity=False).hexdigest()
    files = Snapshot(
        tree=commit[::-1],
        commit=commit,
        subject=_SUBJECTS.get(committed, _OTHER_SUBJECTS[committed % len(_OTHER_SUBJECTS)]),
        author="Demo",
        remote="https://github.example/demo/models.git",
    )
    if night == UNCOMMITTED_EDIT:
        files = files.but(tree=commit, dirty=True, uncommitted=["README.md"])
    packages = {
        "torch": "2.11.0" if night < TORCH_UPGRADE else "2.12.0",
        "numpy": "2.4.0" if night < TORCH_UPGRADE else "2.4.1",
        "transformers": "5.16.0" if night < TRANSFORMERS_UPGRADE else "5.17.0",
    }
    return Software(python="3.12.8", packages=packages, files=files)
