"""The file name of each page, and its address inside Airflow.

All pages lie in one folder, so the same relative links work from a server and from disk.
"""

import hashlib
import re
from enum import StrEnum, auto
from functools import lru_cache
from urllib.parse import urlencode, urlsplit

OVERVIEW = "index.html"
NIGHTS = "nights.html"
COMPARE = "compare.html"

PLUGIN = "nightbench"  # the name of the pages' entry in Airflow's side bar
MOUNT = "/nightbench"  # where Airflow's API server serves them

_LONGEST_READABLE_PART = 60
_DIGEST_LENGTH = 12
_NAMES_KEPT = 4096  # Every point of every chart links to its night, so the same names are asked for again and again.


class Kind(StrEnum):
    """The things that have a page each."""

    CASE = auto()
    RUN = auto()
    INCIDENT = auto()
    TUNING = auto()
    EXECUTOR = auto()
    COMPARISON = auto()  # an A/B that was measured
    VERSUS = auto()  # two nights, commits or GPU models side by side; a file of its own only in a report


# Its groups are the kind, and the start of the MD5 digest of the thing's name.
PAGE = re.compile(rf"({'|'.join(Kind)})-[\w.-]*-([0-9a-f]{{{_DIGEST_LENGTH}}})\.html", re.ASCII)


@lru_cache(maxsize=_NAMES_KEPT)
def page(kind: str, name: object) -> str:
    """Name a thing's page. It is readable, and safe as a file name or URL; the digest tells it from others."""
    digest = hashlib.md5(str(name).encode(), usedforsecurity=False).hexdigest()[:_DIGEST_LENGTH]
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", str(name))[:_LONGEST_READABLE_PART].strip("-")
    return f"{kind}-{readable}-{digest}.html"


def case(name: str) -> str:
    return page(Kind.CASE, name)


def run(name: str, case: str = "") -> str:
    """Name a run's page, narrowed to one case if one is given."""
    return page(Kind.RUN, name) + (f"?{urlencode({'case': case})}" if case else "")


def incident(number: int) -> str:
    return page(Kind.INCIDENT, number)


def tuning(name: str) -> str:
    return page(Kind.TUNING, name)


def executor(name: str) -> str:
    return page(Kind.EXECUTOR, name)


def comparison(name: str) -> str:
    return page(Kind.COMPARISON, name)


def in_frame(airflow_url: str, page: str) -> str:
    """The address that opens a page beside Airflow's side bar, after its login. With no URL it starts at the root.

    Airflow shows in the plugin's frame whatever whole path follows the plugin's name.
    """
    base = airflow_url.rstrip("/")
    return f"{base}/plugin/{PLUGIN}{urlsplit(base).path}{MOUNT}/{page}"


def address(airflow_url: str | None, page: str) -> str:
    """The link for a message, or "" where the suite has no `url`."""
    return in_frame(airflow_url, page) if airflow_url else ""
