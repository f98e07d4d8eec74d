"""Takes the source text that the first release stored out of the database, and into snapshots."""

import logging

from pipeline.errors import InputError, SetupError
from pipeline.restoring.cases import converted
from pipeline.stages import artifacts
from pipeline.store import Database, runs, sources
from pipeline.suite import Suite

log = logging.getLogger(__name__)


def convert_old_software(db: Database, suite: Suite) -> None:
    """Convert each record that still holds text. It needs the suite's folder, so another suite's wait for that one."""
    cases = {case.name: case for case in suite.cases}
    for old in sources.holding_text(db):
        if old.case_name not in cases and old.suite not in (None, runs.suite_name(suite)):
            continue
        try:
            software = converted(sources.software(db, old.id), cases.get(old.case_name or "", suite.cases[0]))
        except (SetupError, InputError) as error:
            log.warning("An earlier version of %s could not be made a snapshot: %s", old.case_name, error)
            sources.replace_text(db, old.id, None)
            continue
        artifacts.share_snapshot(suite, software)
        sources.replace_text(db, old.id, software)
