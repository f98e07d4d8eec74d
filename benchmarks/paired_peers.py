"""The peers of paired_nights.py, which judge a case by the nights on which it was measured alone.

    PYTHON paired_peers.py release|otava|torchbench NIGHTS.npz

Each runs in an interpreter that has it. It prints its false incidents on the unchanged histories, and for each loss the
share of cases in which it reports that loss on its first night. The loss is planted in the last night.
"""

import json
import sys

import numpy as np

FIRST_LAUNCHES = 5
CONTROL_ERROR = 0.006  # of the A/B that release 0.1.0 runs on a suspect


def torchbench(launches, host_loops, losses):
    """TorchBench's rule: 7% slower than the run before."""
    values = np.median(launches[:, :, :FIRST_LAUNCHES], axis=2)
    false = (values[1:] > 1.07 * values[:-1]).sum()
    return false, [np.mean(values[-1] * (1 + loss) > 1.07 * values[-2]) for loss in losses]


def otava(launches, host_loops, losses):
    """Its false incidents are those of one analysis of the whole history, which are fewer than night by night."""
    from otava.series import Metric, Series

    def rises(values):
        series = Series("case", None, list(range(len(values))), {"time": Metric(-1, 1.0)}, {"time": list(values)}, {})
        changes = series.analyze().change_points["time"]
        return [change.index for change in changes if change.forward_change_percent() > 0]

    def finds(history, loss):
        recent = [*history[-50:-1], history[-1] * (1 + loss)]
        return any(index >= len(recent) - 2 for index in rises(recent))

    histories = np.median(launches[:, :, :FIRST_LAUNCHES], axis=2).T
    false = sum(len(rises(history)) for history in histories)
    return false, [np.mean([finds(history, loss) for history in histories]) for loss in losses]


def release(launches, host_loops, losses):
    """nightbench 0.1.0: the history detector, with a rerun of each suspect and an A/B with the last good software."""
    from pipeline.detect import Evidence, Memory, judge

    random = np.random.default_rng(0)

    def judge_night(memory, night, loss):
        slowed = launches[night] * (1 + loss)
        first, rerun = slowed[:, :FIRST_LAUNCHES], slowed[:, FIRST_LAUNCHES:]

        def evidence(confirmed):
            control = np.where(confirmed, (1 + loss) * np.exp(random.normal(0, CONTROL_ERROR, len(first))), np.nan)
            return Evidence(
                np.where(confirmed, np.median(rerun, axis=1), np.median(first, axis=1)),
                higher_is_better=False,
                min_change=0.02,
                spread=np.where(confirmed, np.log(rerun).std(axis=1, ddof=1), np.log(first).std(axis=1, ddof=1)),
                launches=np.where(confirmed, rerun.shape[1], first.shape[1]),
                host_loop=host_loops[night],
                confirmed=confirmed,
                first_value=np.where(confirmed, np.median(first, axis=1), np.nan),
                control=control,
                control_low=control * (1 - 2 * CONTROL_ERROR),
                control_high=control * (1 + 2 * CONTROL_ERROR),
            )

        suspects = judge(memory, evidence(False))[0].suspect
        return judge(memory, evidence(suspects))

    memory, false = Memory.blank(launches.shape[1]), 0
    for night in range(len(launches) - 1):
        judgement, memory = judge_night(memory, night, 0)
        false += (judgement.opened | judgement.worsened).sum()
    last_nights = [judge_night(memory, -1, loss)[0] for loss in losses]
    return false, [np.mean(judgement.opened | judgement.worsened) for judgement in last_nights]


if __name__ == "__main__":
    peer = {"release": release, "otava": otava, "torchbench": torchbench}[sys.argv[1]]
    false_incidents, caught = peer(**np.load(sys.argv[2]))
    print(json.dumps({"false": int(false_incidents), "caught": [float(share) for share in caught]}))
