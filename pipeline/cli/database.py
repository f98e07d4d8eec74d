"""`nightbench database`: looking after the store."""

import os
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.common import console, writable

app = typer.Typer()
database = typer.Typer(
    no_args_is_help=True, help="Back up or restore the store, print its schema, or let dashboards in."
)
app.add_typer(database, name="database")


@database.command()
def backup(file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write the whole store, with its snapshots, to one file."""
    from pipeline.stages import backups
    from pipeline.store import connect

    writable(file.parent)
    with connect() as db:
        backups.back_up(db, file)
    console().print(f"Backed up to {file}.")


@database.command()
def restore(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Read a backup into an empty store."""
    from pipeline.stages import backups
    from pipeline.store import connect

    with connect(migrate=False) as db:
        backups.restore(db, file)
    console().print(f"Restored from {file}.")


@database.command()
def reader() -> None:
    """Let the read-only role log in, with the password in NIGHTBENCH_READER_PASSWORD or a new one that is printed."""
    import secrets

    from pipeline.store import connect, reader, schema

    given = os.environ.get("NIGHTBENCH_READER_PASSWORD")
    password = given or secrets.token_hex(16)
    with connect() as db:
        reader.allow_login(db, password)
        server = db.connection.info
        login = schema.READER if given else f"{schema.READER}:{password}"
        print(f"postgresql://{login}@{server.host}:{server.port}/{server.dbname}")


@database.command()
def schema(
    owner: Annotated[str, typer.Option(help="The role that nightbench logs in as.")] = "nightbench",
    pending: Annotated[bool, typer.Option("--pending", help="Only what the store does not have yet.")] = False,
) -> None:
    """Print the migrations and grants, for an administrator to run."""
    from pipeline.store import connect, schema

    applied: frozenset[str] = frozenset()
    if pending:
        with connect(migrate=False) as db:
            applied = schema.applied(db)
    print(schema.script_for_administrator(owner, applied))
