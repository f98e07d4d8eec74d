"""The outcome of an A/B."""

from typing import Literal, Self

from pipeline.results.base import Document
from pipeline.results.metrics import SPEED
from pipeline.results.paired import Answer, OutputsChange, PairedChange
from pipeline.results.result import Result

Verdict = Literal["faster", "slower", "same", "undecided"]

VERDICTS: dict[Answer, Verdict] = {
    Answer.CLEARED: "same",
    Answer.SLOWER: "slower",
    Answer.STILL_SLOWER: "slower",
    Answer.FASTER: "faster",
    Answer.OPEN: "undecided",
}


class Comparison(Document):
    """Two sides that took turns under one lease. It never enters a baseline."""

    verdict: Verdict  # of B's speed
    reason: str = ""
    # B's mean step over A's, per item where their parameters agree. It is None where a side did not run.
    ratio: float | None = None
    low: float | None = None  # its 95% interval
    high: float | None = None
    gpu_seconds: float = 0
    a: Result
    b: Result
    changes: dict[str, PairedChange] = {}  # of each judged metric that both sides have, and of `SPEED`
    outputs: OutputsChange = OutputsChange.UNCHECKED

    @classmethod
    def within(cls, result: Result) -> Self | None:
        """The A/B that a night's result holds, if it took turns with its baseline. The baseline is side A."""
        if (pairing := result.pairing) is None:
            return None
        speed = pairing.changes[SPEED]
        return cls(
            verdict=VERDICTS[speed.answer],
            reason=result.reason,
            ratio=speed.estimate.ratio,
            low=speed.estimate.low,
            high=speed.estimate.high,
            gpu_seconds=result.gpu_seconds,
            a=pairing.baseline,
            b=result.but(pairing=None),
            changes=pairing.changes,
            outputs=pairing.outputs,
        )
