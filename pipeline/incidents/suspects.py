"""What the validate stage hands to the GPU stages, and what they hand back."""

from pipeline.explain import Explanation
from pipeline.results import Comparison, Document, Result
from pipeline.suite import Case


class Suspect(Document):
    case: Case
    result: Result  # tonight's
    good: Result | None  # the last before the change; imported history has none
    references: dict[str, float | None]  # the metrics in question, speed first, each with its usual value
    contest: bool = False  # a tuned variant that may no longer beat its default


class Investigation(Document):
    suspect: Suspect
    rerun: Result | None = None
    control: Comparison | None = None  # the last good software against tonight's
    contest: Comparison | None = None  # the default against the tuned variant
    explanation: Explanation | None = None
