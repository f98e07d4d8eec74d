"""What a GPU stage is told about the software that a case is held to."""

from pipeline.results.base import Document, Params
from pipeline.results.paired import Estimate, Pair, PairNoise
from pipeline.results.software import Software


class EarlierPairs(Document):
    """Pairs from earlier nights that left a question open. They count only while the case runs the same software."""

    software: Software  # the candidate's
    pairs: dict[str, list[Pair]]  # by metric


class Baseline(Document):
    """A case's baseline on one model of hardware. Each table in it is by metric, with speed under `SPEED`."""

    hardware: str  # a `Hardware.model`
    software: Software
    params: Params = {}  # those that it was measured with, in case its code does not take tonight's
    # The software that was last cleared, or whose loss was last proven, with tonight's parameters. It takes no turns.
    settled: Software | None = None
    noise: dict[str, PairNoise] = {}
    known_losses: dict[str, Estimate] = {}  # what an open incident has proven
    # Where `software` took the place of an earlier baseline, its log ratio to that one. It is added to every pair.
    carried: dict[str, float] = {}
    earlier: EarlierPairs | None = None
    long_launches: str = ""  # why the case needs them, once a result has said so
    usual_step: float | None = None  # the mean step that history expects of the settled software, in seconds
