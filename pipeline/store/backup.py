"""The database as one file, through Postgres' own programs. `stages.backups` adds the snapshots to it."""

import os
import subprocess
from pathlib import Path

from psycopg2.extensions import make_dsn, parse_dsn

from pipeline.errors import InputError, SetupError
from pipeline.files import sync_folder
from pipeline.store import schema
from pipeline.store.binaries import postgres_bin
from pipeline.store.database import SCHEMA, Database


def back_up(db: Database, file: Path) -> None:
    """Write the store to a file. An earlier backup at that path is replaced only by a whole new one."""
    draft = file.with_name(f"{file.name}.draft")
    try:
        _run(db, "pg_dump", "--format=custom", f"--schema={SCHEMA}", f"--file={draft}")
        draft.replace(file)  # pg_dump has synced it
        sync_folder(file.parent)
    finally:
        draft.unlink(missing_ok=True)


def require_restorable(db: Database, file: Path) -> None:
    """Raise an InputError unless the file is a backup, and the store holds nothing that a restore would lose."""
    with file.open("rb") as archive:
        if archive.read(5) != b"PGDMP":
            raise InputError(f"{file} is not from `nightbench database backup`; for an export, use `nightbench import`")
    if schema.applied(db) and db.rows("SELECT FROM run UNION ALL SELECT FROM tuning LIMIT 1"):
        raise InputError("this store holds results; restore into a new NIGHTBENCH_HOME or an empty database")


def restore(db: Database, file: Path) -> None:
    """Read a backup into a store that holds nothing. An older backup is migrated."""
    require_restorable(db, file)
    schema.empty(db)
    _run(db, "pg_restore", "--single-transaction", f"--schema={SCHEMA}", str(file.resolve()))
    schema.migrate(db, again=True)  # the views carry the grants, which a backup leaves out


def _run(db: Database, program: str, *arguments: str) -> None:
    address = parse_dsn(db.url)
    secret = {"PGPASSWORD": address.pop("password")} if "password" in address else {}  # not on a command line
    argv = [str(postgres_bin() / program), "--no-owner", "--no-privileges", f"--dbname={make_dsn(**address)}"]
    done = subprocess.run([*argv, *arguments], env=os.environ | secret, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(done.stderr.strip())
