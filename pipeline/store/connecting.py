"""Opens the store, and brings it up to this version."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg2

from pipeline.errors import SetupError
from pipeline.store import embedded, schema
from pipeline.store.database import SCHEMA, Database


def database_url() -> str:
    """The user's server if one is named, else the private one, which is started."""
    url = os.environ.get("NIGHTBENCH_DATABASE_URL") or embedded.url()
    # Airflow and SQLAlchemy write the driver into the scheme, and libpq does not take that.
    return re.sub(r"^postgres(ql)?\+\w+", "postgresql", url)


@contextmanager
def connect(url: str | None = None, migrate: bool = True) -> Iterator[Database]:
    """Open the store. A server that is away, now or during the block, is a SetupError."""
    url = url or database_url()
    try:
        with closing(psycopg2.connect(url, connect_timeout=10, application_name="nightbench")) as connection:
            connection.autocommit = True
            db = Database(url, connection)
            db.execute(f"SET search_path = {SCHEMA}; SET timezone = 'UTC'; SET jit = off")
            if migrate:
                schema.migrate(db)
            yield db
    except (psycopg2.OperationalError, psycopg2.InterfaceError) as error:
        raise SetupError(f"the database cannot be used: {str(error).strip()}") from error
    except psycopg2.ProgrammingError as error:
        if str(error).startswith("invalid dsn"):  # the rest of that message would repeat the password
            raise SetupError("the database URL is not of the form postgresql://user:password@host/name") from None
        raise
