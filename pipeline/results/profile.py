"""Where a step's time goes."""

from typing import Literal

from pipeline.results.base import Document


class ProfileRow(Document):
    """Where one step's time goes."""

    kind: Literal["kernel", "copy", "communication", "operator", "idle"]
    name: str
    operator: str = ""  # the operator that launched it
    phase: str = ""  # the enclosing annotation, such as the optimizer's step
    module: str = ""  # the path of the innermost torch module, with * for an index: "transformer.h.*.attn"
    source: str = ""  # the line of the user's code that ran it: "model.py:42"
    function: str = ""  # the function that holds that line: "model.py:attention"
    shape: str = ""  # of the first tensor that the module was given
    calls: float
    ms: float


class Profile(Document):
    """A trace, reduced to one step."""

    hardware: str = ""
    steps: int
    step_ms: float
    busy_ms: float
    rows: list[ProfileRow]
