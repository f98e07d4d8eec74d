"""Nights made from recorded pairs of launches: what a host would have shown, and what the paired test makes of it."""

import json
import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

from pipeline.detect.paired import PairedTest, Question
from pipeline.detect.paired_estimate import learn_noise
from pipeline.results import Estimate, Pair, PairNoise

MIN_CHANGE = 0.02
TIMEOUT = 600  # seconds for measuring, and as many again for a suspect
IMPORT_SECONDS = 10  # under the lease, for each new round; the first round's imports come before the lease
START_SECONDS = 1.3  # the part of a recorded pair that went into starting and ending its launches
FREAK_CHANCE, FREAK_SIZE = 1 / 30, math.log(1.18)  # of an interpreter's layout, as seen on a tight Python loop
_round_names = count()


class Recording:
    """The recorded pairs of one state of the host, split into the part that a round shares and each pair's own."""

    def __init__(self, lines):
        rounds = defaultdict(list)
        for line in lines:
            rounds[line["round"]].append(line)
        self.step_ms = [[statistics.fmean(line["a_ms"]) for line in each] for each in rounds.values()]
        self.host_loop_ms = [statistics.median(line["host_loop_ms"][0] for line in each) for each in rounds.values()]
        self.pairs, means = [], []
        for each in rounds.values():
            ratios = [math.log(sum(line["b_ms"]) / sum(line["a_ms"])) for line in each]
            means.append(statistics.fmean(ratios))
            unbiased = math.sqrt(len(each) / (len(each) - 1))
            for line, ratio in zip(each, ratios, strict=True):
                turns = [math.log(b / a) for a, b in zip(line["a_ms"], line["b_ms"], strict=True)]
                error = statistics.stdev(turns) / math.sqrt(len(turns))
                self.pairs.append(((ratio - means[-1]) * unbiased, error, line["turn_seconds"] + line["other_seconds"]))
        # A round's mean also holds the noise of its three pairs, which is taken out of the layout's effect.
        own_variance = statistics.fmean(residual**2 for residual, _, _ in self.pairs) / 3
        layout_share = max(0, 1 - own_variance / statistics.fmean(mean**2 for mean in means))
        self.layouts = [mean * math.sqrt(layout_share) for mean in means]


def read_recordings(path):
    """Return the quiet host and the busy one."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return [Recording([line for line in lines if line["busy"] == busy]) for busy in (False, True)]


@dataclass
class ReplayedCase:
    """One case that is held to its baseline night after night."""

    random: object
    own_interpreters: bool = True
    freaks: bool = False
    noise: PairNoise = field(default_factory=PairNoise)
    known_loss: Estimate | None = None
    earlier_pairs: list = field(default_factory=list)

    def night(self, recording, loss, same_software=False, slowness=1.0):
        """Return tonight's test and its GPU seconds. The candidate is slower than the baseline by `loss`."""
        test = PairedTest(
            Question(MIN_CHANGE, self.known_loss), self.noise, self.earlier_pairs if same_software else []
        )
        (name, layout), seconds = self._new_round(recording), 0.0
        while not test.is_finished and seconds < (2 * TIMEOUT if test.is_suspicious else TIMEOUT):
            if test.needs_new_interpreters:
                name, layout = self._new_round(recording)
                seconds += IMPORT_SECONDS * slowness
            residual, error, cost = self.random.choice(recording.pairs)
            # A slower host fits fewer steps into a pair's turns, and takes longer to start it.
            residual, error, cost = (
                residual * slowness**0.5,
                error * slowness**0.5,
                cost + (slowness - 1) * START_SECONDS,
            )
            log_ratio = math.log1p(loss) + layout + residual * self.random.choice((-1, 1))
            test.add(Pair(log_ratio=log_ratio, error=error, interpreters=name))
            seconds += cost
        self.noise, self.earlier_pairs = learn_noise(self.noise, test.tonight), test.earlier + test.tonight
        return test, seconds

    def _new_round(self, recording):
        if not self.own_interpreters:
            return "", 0.0
        layout = self.random.choice(recording.layouts) * self.random.choice((-1, 1))
        if self.freaks:
            layout += FREAK_SIZE * sum(sign for sign in (-1, 1) if self.random.random() < FREAK_CHANCE)
        return str(next(_round_names)), layout
