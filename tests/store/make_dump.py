"""Write the dump of the newest schema version: `python -m tests.store.make_dump`. Released dumps are never touched."""

import os
import tempfile
from pathlib import Path

from pipeline.paths import shipped
from pipeline.store import backup, connect

if __name__ == "__main__":
    *_, previous, newest = sorted(shipped("sql").glob("migrations/*.sql"))
    dump = Path(__file__).with_name("dumps") / f"{newest.stem}.dump"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["NIGHTBENCH_HOME"] = home
        os.environ.pop("NIGHTBENCH_DATABASE_URL", None)
        with connect(migrate=False) as db:
            backup.restore(db, dump.with_stem(previous.stem))  # which migrates it
            backup.back_up(db, dump)
    print(dump)
