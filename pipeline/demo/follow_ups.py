"""The made-up outcomes of explaining, tuning and comparing. Their figures come from the results that they follow."""

import itertools
import math
import random
import shlex

from pipeline.demo import story
from pipeline.explain import Blame, Culprit, Explanation, KernelDiff, diff_profiles, software_changes
from pipeline.formatting import percent
from pipeline.results import SPEED, Params, Profile, ProfileRow, Result
from pipeline.snapshots.remotes import commit_link
from pipeline.tune.documents import Recovery, Trial, TrialState, Tuning

_FILES = {
    story.MASK_COPIED: "models/attention.py",
    story.NEW_ROUTER: "models/router.py",
    story.NEW_SAMPLER: "serving/sampling.py",
}


def explanation(good: Result, bad: Result, night: int) -> Explanation:
    """Blame what changed on this night of the story."""
    changes = software_changes(good.software, bad.software)
    reproduce = shlex.join(["nightbench", "bisect", bad.case, f"result:{good.id}", f"result:{bad.id}"])
    reproduce += f" --executor {bad.executor}"
    if night == story.TORCH_UPGRADE:
        kernels = _lost_fused_attention(bad)
        return Explanation(
            conclusion=Blame.SOFTWARE,
            reason="The baseline is still fast, and bisection over the two upgraded packages names torch.",
            changes=changes,
            culprit=Culprit(kind="package", name="torch", before="2.11.0", after="2.12.0", checked=True),
            kernels=kernels,
            what_changed="torch went from 2.11.0 to 2.12.0",
            where_time_went=kernels.summary,
            reproduce=reproduce,
        )

    parent, files = story.software(night - 1).files, story.software(night).files
    assert parent and files
    culprit = Culprit(
        kind="revision",
        name="commit",
        before=parent.commit,
        after=files.commit,
        commit=files.commit,
        subject=files.subject,
        author=files.author,
        files=[_FILES.get(night, "models/common.py")],
        link=commit_link(files.remote, files.commit),
        checked=True,
    )
    return Explanation(
        conclusion=Blame.SOFTWARE,
        reason="The baseline is still fast, and bisection over the commits since names one.",
        changes=changes,
        culprit=culprit,
        what_changed=f'commit {files.commit[:7]} ("{files.subject}") brought it',
        reproduce=reproduce,
    )


def _lost_fused_attention(bad: Result) -> KernelDiff:
    assert bad.pairing and bad.mean_step
    after_ms = 1000 * bad.mean_step
    before_ms = after_ms / bad.pairing.changes[SPEED].estimate.ratio
    fused_ms = 0.12 * before_ms
    plain_ms = fused_ms + after_ms - before_ms
    unchanged = {"addmm": 0.78 * before_ms, "layer_norm": 0.1 * before_ms}
    before = _profile(unchanged | {"scaled_dot_product_attention": fused_ms})
    return diff_profiles(before, _profile(unchanged | {"bmm": plain_ms * 2 / 3, "softmax": plain_ms / 3}))


def _profile(ms_by_operator: dict[str, float]) -> Profile:
    rows = [
        ProfileRow(kind="kernel", name=f"{name}_kernel", operator=f"aten::{name}", calls=12, ms=ms)
        for name, ms in ms_by_operator.items()
    ]
    step_ms = sum(ms_by_operator.values())
    return Profile(steps=5, step_ms=step_ms, busy_ms=step_ms, rows=rows)


def tuning(default: Result, chance: random.Random) -> Tuning:
    """A search over three knobs, which `story.WINNER` wins."""
    default_step, default_memory = default.mean_step, default.value("peak_memory")
    assert default_step and default_memory
    best_step = default_step / (1 + story.WINNER_GAIN)
    trials = []
    for precision, fused, graph in itertools.product(["fp32", "fp16", "bf16"], [False, True], [False, True]):
        params: Params = {"precision": precision, "fused_attention": fused, "cuda_graph": graph}
        savings = [0.86 if precision != "fp32" else 1, 0.95 if fused else 1, 0.82 if graph else 1]
        step = best_step if params == story.WINNER else default_step * math.prod(savings) * chance.uniform(1, 1.04)
        memory = default_memory * savings[0] * savings[1] * (1.25 if graph else 1) * chance.uniform(0.97, 1.03)
        state = TrialState.PRUNED if step > 1.35 * best_step else TrialState.OK
        trials.append(Trial(params=params, state=state, step_time=step, peak_memory=memory))
    return Tuning(
        id="demo",
        case=default.case,
        executor=default.executor,
        params=default.params,
        hardware=default.hardware,
        gpu_seconds=212,
        trials=trials,
        best=story.WINNER,
        tuned=story.WINNER,
        promoted=True,
        verified=True,
        gain=story.WINNER_GAIN,
        default_step_time=default_step,
        best_step_time=best_step,
        reason=f"bf16, fused attention and a CUDA graph gain {percent(story.WINNER_GAIN, signed=False)} throughput.",
        adoption='Set in the case\'s `params`:\n    precision = "bf16", fused_attention = true, cuda_graph = true',
        recovery=Recovery.RECOVERED,
    )
