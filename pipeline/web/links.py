"""The name of each page. All lie in one folder, so the same relative links work from a server and from disk."""

import hashlib
import re

OVERVIEW = "index.html"
PAGE = re.compile(r"(case|run|incident|tuning)-[\w.-]*-([0-9a-f]{12})\.html", re.ASCII)


def page(kind: str, name: object) -> str:
    """Readable, and safe as a file name or URL whatever the name holds; the digest tells the page from others."""
    digest = hashlib.md5(str(name).encode(), usedforsecurity=False).hexdigest()[:12]
    return f"{kind}-{re.sub(r'[^A-Za-z0-9_.]+', '-', str(name))[:60].strip('-')}-{digest}.html"


def case(name: str) -> str:
    return page("case", name)


def run(name: str) -> str:
    return page("run", name)


def incident(number: int) -> str:
    return page("incident", number)


def tuning(name: str) -> str:
    return page("tuning", name)
