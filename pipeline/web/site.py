"""What all pages share: the store, the links between them, and the templates."""

import importlib.util
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2

from pipeline import page_names, paths
from pipeline.masking import mask_text
from pipeline.page_names import Kind
from pipeline.results import now
from pipeline.store import Database
from pipeline.store.pages.versus import Axis
from pipeline.web import wording

MOST_ROWS = 50  # of a table on a served page, where search finds the rest


class Versus(NamedTuple):
    """Two things to put side by side."""

    axis: Axis
    a: str
    b: str

    @property
    def file(self) -> str:
        """Its page in a report."""
        return page_names.page(Kind.VERSUS, " ".join(self))


@dataclass(frozen=True)
class Site:
    """The setting in which a page is made: one request, or one report."""

    db: Database
    query: Mapping[str, str] = field(default_factory=dict)  # of the request's URL
    may_act: bool = False  # whether to offer buttons in place of commands
    written: frozenset[str] | None = None  # the files of a report; None when the pages are served
    notice: str = ""

    @property
    def is_served(self) -> bool:
        return self.written is None

    @property
    def most_rows(self) -> int | None:
        """A report has no server to find the other rows, so it holds them all."""
        return MOST_ROWS if self.is_served and "all" not in self.query else None

    def link(self, kind: str, name: object) -> str | None:
        """The page of a thing, unless this is a report that lacks it."""
        return self._if_present(page_names.page(kind, name))

    def night_link(self, run: str, case: str = "") -> str | None:
        """A run's page, narrowed to a case if one is given."""
        return page_names.run(run, case) if self.link(Kind.RUN, run) else None

    def versus_link(self, versus: Versus) -> str | None:
        if self.is_served:
            return f"{page_names.COMPARE}?{urlencode({'by': versus.axis, 'a': versus.a, 'b': versus.b})}"
        return self._if_present(versus.file)

    def link_to_all_rows(self) -> str:
        return f"?{urlencode({**self.query, 'all': 'yes'})}"

    def render(self, template: str, **values: Any) -> str:
        return _templates().get_template(f"{template}.html").render(values, site=self, now=now())

    def _if_present(self, file: str) -> str | None:
        return file if self.written is None or file in self.written else None


def problem_page(title: str, detail: str) -> str:
    """A page that needs no store."""
    return _templates().get_template("problem.html").render(title=title, detail=mask_text(detail), site=None)


@cache
def assets() -> dict[str, Path]:
    """The styles, scripts and icons, by file name."""
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    ours = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
    return ours | {"plotly.min.js": Path(plotly.origin).parent / "package_data" / "plotly.min.js"}


def keep_compiled_templates() -> None:
    """Keep the templates in the cache once they are compiled, which would take a quarter of a small report's time."""
    # Jinja notices an edited template, but not a change to the settings in this file.
    folder = paths.cache() / "templates" / f"{zlib.crc32(Path(__file__).read_bytes()):08x}"
    folder.mkdir(parents=True, exist_ok=True)
    _templates().bytecode_cache = jinja2.FileSystemBytecodeCache(str(folder))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.web"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
    )
    environment.filters |= wording.FILTERS
    environment.globals["page_names"] = page_names
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    return environment
