"""Every Python example in the README and the manual runs, and so do those of each release."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "tutorials/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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
