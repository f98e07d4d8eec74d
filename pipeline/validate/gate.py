"""Runs a suite of expectations over a query, and reads its result without falling for a false pass."""

import io
import weakref
from contextlib import ExitStack, closing, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import great_expectations as gx
import psycopg2
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.expectations import Expectation, UnexpectedRowsExpectation
from great_expectations.expectations.metadata_types import FailureSeverity

from pipeline.errors import SetupError


class ExpectationError(SetupError):
    """An expectation could not run. In a result that looks like one that failed."""


@dataclass(frozen=True)
class FailedExpectation:
    expectation: Expectation
    observed: dict[str, Any]
    rows: list[dict[str, Any]]  # all of them, where the expectation is a query; its result keeps only 200


@dataclass(frozen=True)
class Validation:
    suite: str
    failures: list[FailedExpectation]  # critical ones: a warning is shown in Data Docs and decides nothing
    document: dict[str, Any]


class Gate:
    """A Great Expectations context over the store. It keeps each validation, for the store and for Data Docs."""

    def __init__(self, url: str) -> None:
        self.validations: list[Validation] = []
        self._context = gx.get_context(
            project_config=DataContextConfig(
                store_backend_defaults=InMemoryStoreBackendDefaults(),
                analytics_enabled=False,
                progress_bars=ProgressBarsConfig(globally=False),
            )
        )
        connections = ExitStack()
        weakref.finalize(self, connections.close)  # its context is a global, and would keep them open
        # We make the connections, so the password is neither searched for `$` variables nor written to Data Docs.
        sources: Any = self._context.data_sources  # its stub leaves out `kwargs`
        self._store = sources.add_postgres(
            "nightbench",
            connection_string="postgresql+psycopg2://nightbench@localhost/nightbench",
            kwargs={"creator": lambda: connections.enter_context(closing(psycopg2.connect(url)))},
        )

    def run(self, name: str, query: str, expectations: list[Expectation]) -> Validation:
        """Validate the rows of a query. Raises `ExpectationError` unless every expectation ran."""
        batch = self._store.add_query_asset(name, query=query).add_batch_definition_whole_table("all")
        suite = self._context.suites.add(gx.ExpectationSuite(name, expectations=expectations))
        definition = self._context.validation_definitions.add(
            gx.ValidationDefinition(name=name, data=batch, suite=suite)
        )
        outcome = definition.run()
        if not expectations or len(outcome.results) != len(expectations):
            raise ExpectationError(f"{len(outcome.results)} of the {len(expectations)} expectations of {name} ran")

        failures = []
        for result in outcome.results:
            if message := _exception(result.exception_info):
                raise ExpectationError(message)
            expectation = result.expectation
            if not result.success and expectation.severity == FailureSeverity.CRITICAL:
                is_query = isinstance(expectation, UnexpectedRowsExpectation)
                with redirect_stderr(io.StringIO()):  # this call shows a progress bar whatever is configured
                    rows = definition.get_unexpected_rows(expectation) if is_query else []
                failures.append(FailedExpectation(expectation, result.result, rows))
        self.validations.append(Validation(name, failures, outcome.to_json_dict()))
        return self.validations[-1]

    def write_docs(self, folder: Path) -> None:
        """Write the Data Docs of all validations so far."""
        site: Any = {
            "class_name": "SiteBuilder",
            "show_how_to_buttons": False,
            "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder)},
            "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
        }
        self._context.add_data_docs_site("night", site)
        self._context.build_data_docs(site_names=["night"])


def _exception(info: dict[str, Any]) -> str:
    """The message of an expectation that raised, if it did. It stands at the top, or under each metric's id."""
    entries = [info] if "raised_exception" in info else info.values()
    return next((str(entry["exception_message"]).strip() for entry in entries if entry["raised_exception"]), "")
