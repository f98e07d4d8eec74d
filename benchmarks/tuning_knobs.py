"""Check on a GPU that each of torch's runtime knobs takes effect, then tune a plain GPT-2 that declares none.

    python benchmarks/tuning_knobs.py [--python INTERPRETER]

It needs no database, and is cut off after 90 seconds on the GPU. It exits 1 if anything is wrong. On a CPU it leaves
out what needs a GPU, and the GPT-2 is tiny.
"""

import argparse
import logging
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from tuning_unaided import case_of

from pipeline.faults import Fault
from pipeline.launchers.launch import CHECKED_STEPS
from pipeline.launchers.servers import Servers
from pipeline.measure import Bench, open_bench
from pipeline.results import Params
from pipeline.time_limit import TimeLimit
from pipeline.tune.knobs import describe_setting
from pipeline.tune.launching import launch
from pipeline.tune.session import TuneRequest, tune
from pipeline.tune.survey import MATRIX_PRODUCT, NoFramework, Survey, take_survey
from pipeline.tune.unaided import offered_knobs

SECONDS_IN_ALL, SECONDS_FOR_CHECKS = 90, 40
TRIALS = 3  # so that time is left for the A/B


class Check(NamedTuple):
    params: Params  # of `tuning_models.probe`, with the knob
    shows: Callable[[Survey], bool] = lambda survey: True  # what its profile must show
    on_a_cpu_too: bool = False


def ran(pattern: str) -> Callable[[Survey], bool]:
    return lambda survey: survey.saw(pattern)


def offers(name: str) -> Callable[[Survey], bool]:
    return lambda survey: name in [knob.name for knob in offered_knobs(survey)]


INDUCTOR = "torch._inductor.config"
CHECKS = [
    # The compiles come first, as they take longest.
    Check({"model": "compiled", "torch-inductor": "reduce-overhead"}, ran("cudaGraphLaunch")),
    Check(
        {"model": "compiled", "torch-inductor": "max-autotune-no-cudagraphs", "holds": f"{INDUCTOR}.max_autotune"},
        offers("torch-inductor"),
    ),
    Check({"torch-allocator": "expandable", "holds": "torch.cuda.memory_snapshot()[0]['is_expandable']"}),
    Check({"torch-allocator": "async", "holds": "torch.cuda.get_allocator_backend() == 'cudaMallocAsync'"}),
    Check({}, lambda survey: survey.precision == "bf16"),
    Check({"bf16": False}, lambda survey: survey.precision == "fp32" and survey.share_of(MATRIX_PRODUCT, "fp32") > 0),
    Check({"bf16": False, "torch-tf32": True}, lambda survey: survey.precision == "tf32"),
    Check({"torch-attention": "flash"}, ran("scaled_dot_product_flash"), on_a_cpu_too=True),
    Check({"torch-attention": "efficient"}, ran("scaled_dot_product_efficient")),
    Check({"torch-attention": "cudnn"}, ran("scaled_dot_product_cudnn")),
    Check({"torch-attention": "math"}, ran("attention_math"), on_a_cpu_too=True),
    Check({"planted": True, "torch-attention": "auto"}, ran("scaled_dot_product_(cudnn|flash)"), on_a_cpu_too=True),
    Check({"torch-blas": "cublaslt", "holds": "torch.backends.cuda.preferred_blas_library().name == 'Cublaslt'"}),
    Check({"model": "convolutional", "torch-cudnn-benchmark": True, "holds": "torch.backends.cudnn.benchmark"}),
    Check(
        {"model": "loader", "torch-threads": 1, "holds": "torch.get_num_threads() == 1"},
        offers("glibc-malloc"),
        on_a_cpu_too=True,
    ),
]


def passes(check: Check, bench: Bench, limit: TimeLimit) -> bool:
    label = describe_setting({name: value for name, value in check.params.items() if name != "holds"})
    try:
        # A bench ends its oldest fork servers, with their launches, so each check has one of its own.
        with Servers() as servers, launch(replace(bench, servers=servers), check.params, limit) as running:
            running.steps(CHECKED_STEPS)
            survey = take_survey(running, len(bench.lease.cores))
    except (Fault, NoFramework) as error:
        print(f"WRONG  {label}: {error}", flush=True)
        return False
    if check.shows(survey):
        print(f"ok     {label}", flush=True)
        return True
    kernels = "".join(f"\n         {row.operator}: {row.name[:100]}" for row in survey.rows[:8])
    print(f"WRONG  {label}: its profile does not show it. Precision {survey.precision}, and{kernels}", flush=True)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", help="an interpreter that has torch, in place of the built-in environment")
    python = parser.parse_args().python

    with open_bench(case_of("probe", python)) as bench:
        began, on_gpu = time.monotonic(), bool(bench.lease.cards)
        limit = bench.limit.within(SECONDS_FOR_CHECKS)
        checks = [check for check in CHECKS if on_gpu or check.on_a_cpu_too]
        # Nothing is timed, so they run side by side.
        with ThreadPoolExecutor(len(bench.lease.cores)) as threads:
            passed = list(threads.map(lambda check: passes(check, bench, limit), checks))

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    budget = SECONDS_IN_ALL - (time.monotonic() - began)
    # The planted loss gives it something to win, so that the check of outputs and the A/B run too.
    case = case_of("gpt2", python, tiny=not on_gpu, planted=True)
    tuning = tune(TuneRequest(case=case, budget=budget, max_trials=TRIALS, changed_operations=["fused attention"]))
    print(tuning.reason, tuning.adoption, f"{time.monotonic() - began:.0f} s in all", sep="\n")
    all_trials_ran = len(tuning.trials) > 1 and not any(trial.failed and not trial.cut_short for trial in tuning.trials)
    sys.exit(0 if all(passed) and all_trials_ran else 1)


if __name__ == "__main__":
    main()
