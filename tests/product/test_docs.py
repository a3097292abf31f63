"""The manual's links, commands and configuration. test_manual.py runs its examples."""

import re
import tomllib

import pytest

from flows.cli import app
from infra.config.project import load
from tests.product.driver import ROOT, examples

PAGES = sorted(path.name for path in (ROOT / "docs").glob("*.md"))
EVERY_PAGE = ["README.md", *(f"docs/{name}" for name in PAGES)]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def without_prose(page):
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize("page", EVERY_PAGE)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", (ROOT / page).read_text()):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", EVERY_PAGE)
def test_commands_and_their_options_exist(page):
    code = without_prose(page).replace("nwfed audit record", "")  # A hash's label, not a command.
    for line in re.findall(r"(?:`|^|\$ )nwfed ([^`#\n]+)", code, re.MULTILINE):
        _, apps, rest = app.parse_commands([w for w in line.split() if w != "--help"])
        known = set()
        if apps[-1].default_command:
            known.update(*(a.names for a in apps[-1].assemble_argument_collection()))
        else:
            assert not rest, line
        assert {word for word in rest if word.startswith("-")} <= known, line


def test_the_readme_lists_every_page():
    assert [
        name for name in PAGES if f"(docs/{name})" not in (ROOT / "README.md").read_text()
    ] == []


def test_examples_are_toml_and_the_whole_one_loads(tmp_path):
    assert all(tomllib.loads(example) for page in PAGES for example in examples(page, "toml"))
    (tmp_path / "nwfed.toml").write_text(examples("configuration.md", "toml")[0])
    assert load(tmp_path / "nwfed.toml").study("churn").members.keys() == {"ran", "shop"}
