"""All our SQL, one module for each subject, and the private server that it runs on when no other is given."""

from pipeline.store.database import VERDICTS, Database, Row, connect, database_url

__all__ = ["VERDICTS", "Database", "Row", "connect", "database_url"]
