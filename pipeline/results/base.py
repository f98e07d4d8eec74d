"""What all documents share."""

import uuid
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from pipeline.masking import mask_document

Params = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return uuid.uuid4().hex


class Document(BaseModel):
    # NaN and Infinity are kept, as strings, so that the gate can say why it rejects a result.
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings", defer_build=True)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def without_secrets(self) -> Self:
        """A copy that may be stored or shown."""
        return self.model_validate(mask_document(self.model_dump()))
