"""Record every setting of a tuning grid that has compiles in it, on a GPU, for the tuner's benchmark to replay.

    python benchmarks/record_grid.py benchmarks/recordings/grid_compile.csv

The work is BERT-base pre-training on 32 sequences of 128 tokens. Each setting has a process and an empty compile
cache of its own. Twelve set up and take their first step at once, so `setup_s` and the first step time include some
waiting for each other; the later steps have the machine to themselves.
"""

import argparse
import csv
import itertools
import tempfile
from pathlib import Path

from workloads_sides import Side, enter_torch_environment, run

BASE = {"model": "bert-base-uncased", "batch_size": 32}
SWITCH = (False, True)
GRID = {
    "compile": SWITCH,
    "precision": ("fp32", "tf32", "bf16"),
    "fused_attention": SWITCH,
    "fused_optimizer": SWITCH,
    "cuda_graph": SWITCH,
}
AT_ONCE, WARM_STEPS = 12, 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    enter_torch_environment()
    settings = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
    with out.open("w", newline="", buffering=1) as file, tempfile.TemporaryDirectory() as caches:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*GRID, "peak_gib", "loss", "setup_s", "step_ms"])
        for first in range(0, len(settings), AT_ONCE):
            wave, sides = settings[first : first + AT_ONCE], []
            for number, setting in enumerate(wave, first):
                env = {"TORCHINDUCTOR_CACHE_DIR": f"{caches}/{number}", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
                sides.append(Side(str(number), "pretrain", BASE | setting, early=1, steps=WARM_STEPS, env=env))
            for setting, found in zip(wave, run(sides), strict=True):
                if "error" in found:
                    raise SystemExit(f"{setting}: {found['error']}")
                steps = " ".join(f"{1000 * seconds:.2f}" for seconds in found["seconds"])
                figures = (f"{found['peak_gib']:.2f}", f"{found['outputs'][0][0]:.4f}", f"{found['setup_s']:.2f}")
                writer.writerow([*setting.values(), *figures, steps])


if __name__ == "__main__":
    main()
