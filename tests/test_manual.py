"""The manual's links lead somewhere, and the commands and suites that it shows are ones that nightbench takes."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from pipeline.cli import build_app
from pipeline.suite import load_suite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def blocks(page, *languages):
    return [code for language, code in CODE_BLOCK.findall(page.read_text("utf-8")) if language in languages]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    manual = prose(ROOT / "README.md").partition("## Manual")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in manual] == []


@each_page
def test_commands_and_options_exist(page):
    in_blocks = re.findall(r"^(?:\$ )?nightbench (.*)", "".join(blocks(page, "sh", "console")), re.M)
    in_prose = re.findall(r"`nightbench ([^`]*)`", prose(page))
    program = typer.main.get_command(build_app())
    for line in in_blocks + in_prose:
        words, command = shlex.split(line, comments=True), program
        while words and hasattr(command, "commands") and not words[0].startswith(("-", "[")):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word for word in words if word.startswith("-")} <= known, line


@pytest.mark.parametrize("name", ["README.md", "docs/getting-started.md", "docs/nightly-image.md", "docs/suite.md"])
def test_the_first_suite_on_a_page_loads(name, tmp_path):
    suite = blocks(ROOT / name, "toml")[0]
    (tmp_path / "nightbench.toml").write_text(suite)
    loaded = {case.name.partition("[")[0] for case in load_suite(tmp_path / "nightbench.toml").cases}
    assert loaded == set(tomllib.loads(suite)["cases"])
