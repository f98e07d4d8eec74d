"""A user's workload that can be slowed down, and that tuning can speed up again."""

SUITE = """
[cases.mine]
workload = "bench.py:train"
params = { batch_size = 32, workers = 1 }
items = "batch_size"
min_change = "10%"  # tests share their machine
tune = { workers = [1, 4] }
"""

CRASHING_CASE = """
[cases.broken]
workload = "bench.py:crash"
"""

BENCH = """
import time

def train(batch_size, workers):
    def step():
        time.sleep(0.02 + {loading} / workers)
        return batch_size / 7
    return step

def crash():
    raise RuntimeError("the data set is gone")
"""


def write(folder, slow=False, suite=SUITE):
    (folder / "nightbench.toml").write_text(suite)
    (folder / "bench.py").write_text(BENCH.format(loading=0.032 if slow else 0.02))  # 40 ms, or 30% more
