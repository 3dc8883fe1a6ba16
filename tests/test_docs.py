"""Every Python example in the README and the manual runs, and so do those of each release.

What the manual says of engines and imports is held against the code.
"""

import re
import subprocess
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest

from pgm_ext import inference, networks

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "tutorials/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ENGINES = {
    name: item
    for name in inference.__all__
    if isinstance(item := getattr(inference, name), type)
    and issubclass(item, inference.Engine)
    and name not in ("Engine", "VariationalEngine")
}
RELEASES = {"0.1.0": "6141e70"}


def git(*arguments):
    """Return what git prints, which is nothing outside a clone with its history."""
    try:
        done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, encoding="utf-8")
    except FileNotFoundError:
        return ""
    return done.stdout


RELEASED_PAGES = [
    page
    for commit in RELEASES.values()
    for page in git("grep", "-l", "^```python", commit, "--", "*.md").split()
]


def run_examples(text, name):
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.findall(text):
        exec(compile(example, name, "exec"), namespace)
    return namespace


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(read(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_examples(read(page), page.name)) > 2


@pytest.mark.parametrize("page", RELEASED_PAGES)
def test_released_examples_run_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_examples(git("show", page), page)) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", EXAMPLE.sub("", read(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_solvers_agrees_with_the_registries():
    table = re.search(r"^\| Engine \|.*?\n\n", read(ROOT / "docs/architecture.md"), re.M | re.S)
    (_, *forms), _, *rows = (re.findall(r"\w+", row) for row in table[0].strip().splitlines())

    def entry(engine, form):
        registry = engine._solvers.registry
        if getattr(networks, form) in registry:
            return "own"
        return "tables" if networks.FactorTables in registry else "refused"

    assert {name: entries for name, *entries in rows} == {
        name: [entry(engine, form) for form in forms] for name, engine in ENGINES.items()
    }


def test_an_extension_imports_only_public_names():
    text = read(ROOT / "docs/extending.md")
    imports = re.findall(r"^from (pgm_ext\S*) import (.*)", text, re.M)
    assert imports
    for module, names in imports:
        assert f"::: {module}\n" in read(ROOT / "docs/api.md")
        assert set(names.split(", ")) <= set(import_module(module).__all__)


@pytest.mark.parametrize("name", ENGINES)
def test_every_option_is_described_by_its_engine_or_a_base(name):
    text = "\n".join(base.__doc__ or "" for base in ENGINES[name].__mro__)
    described = ", ".join(re.findall(r"^ *(\w+(?:, \w+)*)$", text, re.M)).split(", ")
    assert {option.name for option in fields(ENGINES[name])} <= set(described)


def test_every_page_is_in_the_index_and_the_navigation():
    index, navigation = read(ROOT / "docs/index.md"), read(ROOT / "mkdocs.yml")
    for page in {page.name for page in (ROOT / "docs").glob("*.md")} - {"index.md"}:
        assert f"({page})" in index
        assert f"- {page}" in navigation
