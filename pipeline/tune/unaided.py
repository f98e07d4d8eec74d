"""Choose the runtime knobs for a function that declares no knobs: those that its profile shows can matter.

`worker.runtime_knobs` says what each of them does.
"""

import ast
import re
import sys
from collections.abc import Iterable
from typing import Any

from pipeline.results import Params, Result
from pipeline.suite import Case
from pipeline.suite.targets import FunctionTarget
from pipeline.tune.constants import MIN_GAIN
from pipeline.tune.documents import Trial, TrialState
from pipeline.tune.survey import CONVOLUTION, MATRIX_PRODUCT, Survey
from pipeline.worker.runtime_knobs import KNOBS, setting_in
from pipeline.workloads.params import Knob

HOST_SHARE_WORTH_TUNING = 0.1  # The host's knobs win back a third of the host's time at best, and MIN_GAIN is 3%.
_FRAMEWORK_PACKAGES = {"torch", "paddlepaddle", "paddlepaddle-gpu"}

Offers = dict[str, list[Any]]  # the values to try, by knob


def is_unaided(case: Case) -> bool:
    """Whether the case leaves the choice of its knobs to its profile."""
    return case.target.has_runtime_knobs and case.tune == {}


def may_use_a_framework(case: Case, measured: Result | None) -> bool:
    """Whether a function may run on torch or Paddle, going by its result if there is one, and by its imports."""
    if measured is None:
        return _imports_a_library(case)
    if measured.profile:  # Only those two can be profiled.
        return True
    ran_on_a_gpu = bool(measured.hardware.driver)  # There every result is profiled, if it can be.
    has_a_framework = bool(_FRAMEWORK_PACKAGES & measured.software.packages.keys())
    return has_a_framework and not ran_on_a_gpu and _imports_a_library(case)


def offered_knobs(survey: Survey) -> list[Knob]:
    """The knobs that could gain something, with the values that differ from what the profile shows to be running."""
    compiled = survey.saw("Torch-Compiled Region|CompiledFunction")
    offers = _torch_offers(survey, compiled) if survey.framework == "torch" else _paddle_offers(survey)
    if _host_matters(survey):
        offers["python-gc"] = ["rare"]
    if _computes_on_the_host(survey):
        offers["glibc-malloc"] = ["keep"]
    return [runtime_knob(name, values, compiled) for name, values in offers.items() if values]


def runtime_knob(name: str, values: Iterable[Any], compiled: bool = False) -> Knob:
    """What the search may assume of a runtime knob. `compiled` says that the function uses `torch.compile`."""
    values, recompiles = tuple(values), KNOBS[name].changes_compiled_code
    compiles = values if compiled and recompiles else ()
    return Knob(name, values, compiles=compiles, recompiles=recompiles, changes_precision=bool(KNOBS[name].precision))


def including(knobs: list[Knob], settings: Iterable[Params]) -> list[Knob]:
    """These knobs, with the runtime knobs and values of the settings. Another day's profile may have offered those."""
    by_name = {knob.name: knob for knob in knobs}
    for setting in settings:
        for name, value in setting_in(setting).items():
            knob = by_name.get(name) or runtime_knob(name, ())
            by_name[name] = knob if value in knob.values else knob._replace(values=(*knob.values, value))
    return list(by_name.values())


def in_terms_of(default: Params, trials: list[Trial]) -> list[Trial]:
    """Restate trials with today's runtime knobs, which `default` names. One that set any other is left out."""
    untouched = {name: value for name, value in default.items() if name in KNOBS}
    restated = []
    for trial in trials:
        if setting_in(trial.params).keys() <= untouched.keys():
            still_tuned = {name: value for name, value in trial.params.items() if name in default or name not in KNOBS}
            restated.append(trial.but(params=untouched | still_tuned))
    return restated


def plainer_settings(leader: Trial, trials: list[Trial], within: float) -> list[Trial]:
    """The trials that set only some of the leader's runtime knobs and are about as fast, the plainest first.

    Noise lets a knob with no effect ride along with one that gains, and nobody should be told to adopt it. Only a
    trial whose outputs were checked can stand in.
    """
    plainer = []
    for trial in trials:
        if trial.state != TrialState.OK or not trial.is_checked:
            continue
        differing = [name for name, value in trial.params.items() if value != leader.params.get(name)]
        only_leaves_out = all(name in KNOBS and trial.params[name] is None for name in differing)
        if differing and only_leaves_out and (trial.throughput or 0) * (1 + within) >= (leader.throughput or 0):
            plainer.append(trial)
    return sorted(plainer, key=lambda trial: len(setting_in(trial.params)))


def _torch_offers(survey: Survey, compiled: bool) -> Offers:
    offers: Offers = {"torch-attention": _attention_back_ends(survey, compiled)}
    if survey.on_gpu:
        if _fp32_matters(survey):
            offers["torch-tf32"] = [True]
        if survey.share_of(MATRIX_PRODUCT) >= MIN_GAIN:
            offers["torch-blas"] = ["cublaslt"]
        if survey.share_of(CONVOLUTION) >= MIN_GAIN:
            offers["torch-cudnn-benchmark"] = [True]
        if _allocates_in_steps(survey):
            offers["torch-allocator"] = ["expandable", "async"]
    if _computes_on_the_host(survey):
        offers["torch-threads"] = _thread_counts(survey)
    if compiled:
        offers["torch-inductor"] = ["max-autotune-no-cudagraphs"]
        if survey.on_gpu and _host_matters(survey):
            offers["torch-inductor"] += ["reduce-overhead", "max-autotune"]
    return offers


def _paddle_offers(survey: Survey) -> Offers:
    offers: Offers = {}
    if survey.on_gpu:
        if _fp32_matters(survey):
            offers["paddle-tf32"] = [True]
        if survey.share_of(CONVOLUTION) >= MIN_GAIN:
            offers["paddle-cudnn-search"] = [True]
        if _allocates_in_steps(survey):
            offers["paddle-allocator"] = ["async"]
    if _computes_on_the_host(survey):
        offers["paddle-threads"] = _thread_counts(survey)
    return offers


def _attention_back_ends(survey: Survey, compiled: bool) -> list[str]:
    """The back ends of `scaled_dot_product_attention` that may beat the one in use, the likeliest first."""
    if not survey.saw("scaled_dot_product"):  # Attention that is written out by hand has no back end.
        return []
    if not survey.on_gpu:
        fused = ["flash"]
    elif survey.precision in ("fp16", "bf16"):
        fused = ["cudnn", "flash", "efficient"]
    else:
        fused = ["efficient"]  # The others take only 16-bit inputs.
    better = [name for name in fused if not survey.saw(f"scaled_dot_product_{name}")]
    # torch would pick one of the first two. If neither runs, the user's code may forbid them, and "auto" lifts that.
    held_back = all(name in better for name in fused[:2])
    return ["auto", *better] if held_back and not compiled else better


def _fp32_matters(survey: Survey) -> bool:
    return survey.share_of(MATRIX_PRODUCT, "fp32") + survey.share_of(CONVOLUTION, "fp32") >= MIN_GAIN


def _allocates_in_steps(survey: Survey) -> bool:
    """Whether warm steps still ask the driver for memory, which a caching allocator is there to avoid."""
    return survey.saw("^cuda(Malloc|Free)$")


def _host_matters(survey: Survey) -> bool:
    return survey.host_share >= HOST_SHARE_WORTH_TUNING or _loads_data(survey)


def _computes_on_the_host(survey: Survey) -> bool:
    """Whether tensors are made on the CPU: all of them, or the batches that a waiting GPU is sent."""
    sends_batches = any(row.kind == "copy" and re.search("H(to|2)D", row.name) for row in survey.rows)
    return not survey.on_gpu or _loads_data(survey) or (sends_batches and _host_matters(survey))


def _loads_data(survey: Survey) -> bool:
    # The first steps of a loader that cannot keep up are served from its queue, and show no waiting.
    return survey.saw("Data[Ll]oader")


def _thread_counts(survey: Survey) -> list[int]:
    cores = survey.cores
    return sorted({1, cores // 4, cores // 2, cores} - {0}) if cores > 1 else []


def _imports_a_library(case: Case) -> bool:
    """Whether the function's file imports anything but the standard library. If it cannot be read, it may."""
    assert isinstance(case.target, FunctionTarget)
    try:
        module = ast.parse(case.target.file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return True
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append(node.module or "")
    return any(name.partition(".")[0] not in sys.stdlib_module_names for name in names)
