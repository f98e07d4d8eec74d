"""The pages: served inside Airflow by `create_app`, or written to disk by `write_report`. They only read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_app(dependencies: Sequence[Any] = ()) -> "FastAPI":
    """`dependencies` guard every route."""
    from pipeline.web.app import build  # DAG files import `links`, and must not pay for FastAPI

    return build(dependencies)
