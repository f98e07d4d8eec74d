"""What the records of several tables have in common."""

from pipeline.results import Document, Variant
from pipeline.states import CaseKey, Placement


class PlacedRecord(Document):
    """A row about one case on one executor."""

    case_name: str
    executor: str

    @property
    def placement(self) -> Placement:
        return self.case_name, self.executor


class SeriesRecord(PlacedRecord):
    """A row about one metric of such a case, on one model of hardware."""

    hardware: str
    metric: str
    unit: str


class VariantRecord(PlacedRecord):
    """A row about one variant of such a case."""

    variant: Variant

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case_name, self.executor, self.variant)

    @property
    def is_tuned(self) -> bool:
        return self.variant == "tuned"
