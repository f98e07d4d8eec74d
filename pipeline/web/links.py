"""The earlier home of `pipeline.page_names`."""

from pipeline.page_names import OVERVIEW, PAGE, case, incident, page, run, tuning

__all__ = ["OVERVIEW", "PAGE", "case", "incident", "page", "run", "tuning"]
