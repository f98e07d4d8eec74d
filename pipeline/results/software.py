"""The record of the software that a result ran."""

from pipeline.results.base import Document


class Software(Document):
    """All that is needed to say what changed, and to run the same software again."""

    environment: str = ""
    python: str = ""  # its version
    packages: dict[str, str] = {}
    revision: str = ""  # the commit of the environment's `source`
    variables: dict[str, str] = {}  # allow-listed names only
    sources: dict[str, str] = {}  # the text of the user's own modules, by path from the suite file
