"""All our SQL, one module for each subject, and the private server that it runs on when no other is given.

The store keeps and selects, and hands out typed records. What they mean is decided in the layers above.
"""

from pipeline.store.connecting import connect, database_url
from pipeline.store.database import VERDICTS, Database, Row

__all__ = ["VERDICTS", "Database", "Row", "connect", "database_url"]
