"""The pages: served inside Airflow by `create_app`, or written to disk by `report.write_report`.

pages/       one module for each kind of page; each reads `store.pages` and fills its template
site.py      what all pages share: the store, the links between them, and the templates
filtering.py, headline.py, case_table.py, charts.py, commands.py, wording.py
             what is shown, in which order and words
app.py       the routes; actions.py has those that change something
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastapi import FastAPI

    from pipeline.web.actions import Scheduler


def create_app(dependencies: Sequence[Any] = (), scheduler: "Scheduler | None" = None) -> "FastAPI":
    """`dependencies` guard every route. With no scheduler nobody is logged in, so the pages only read."""
    from pipeline.web.app import build  # writing a report must not pay for FastAPI

    return build(dependencies, scheduler)
