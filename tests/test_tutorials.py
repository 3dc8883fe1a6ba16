"""The course's reading lists, and the state in which its notebooks are stored."""

import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "tutorials"
NOTEBOOKS = {int(path.name[:2]): path for path in sorted(FOLDER.glob("*.ipynb"))}

INTRODUCTION = "Ghahramani", "An Introduction to Hidden Markov Models and Bayesian Networks"
PHYSICS = [
    (
        "Yuille Stolorz Utans",
        "Statistical Physics, Mixtures of Distributions, and the EM Algorithm",
    ),
    ("Graepel", "Statistical Physics of Clustering Algorithms"),
]
READINGS = {
    2: [
        ("Pearl", "Probabilistic Reasoning in Intelligent Systems"),
        ("Kschischang Frey Loeliger", "Factor Graphs and the Sum-Product Algorithm"),
    ],
    4: [("Bilmes", "A Gentle Tutorial of the EM Algorithm"), INTRODUCTION],
    5: PHYSICS,
    7: [INTRODUCTION, ("Ghahramani Jordan", "Factorial Hidden Markov Models")],
    8: [
        ("Williams Adams", "Dynamic Trees"),
        ("Adams Storkey Ghahramani Williams", "MFDTs: Mean Field Dynamic Trees"),
        ("Storkey", "A Structured Variational Method Giving Efficient Propagation Rules"),
        ("Adams", "A Hierarchical Probabilistic Approach to Image Modelling"),
    ],
    9: [("Storkey Williams", "Image Modeling with Position-Encoding Dynamic Trees")],
    10: [
        (
            "Yedidia Freeman Weiss",
            "Constructing Free Energy Approximations and Generalized Belief Propagation Algorithms",
        ),
        ("Yuille", "CCCP Algorithms to Minimize the Bethe and Kikuchi Free Energies"),
        ("Yuille Kosowsky", "Statistical Physics Algorithms That Converge"),
    ],
    11: [
        ("Woodford", "Notes on Contrastive Divergence"),
        ("Hinton", "Training Products of Experts by Minimizing Contrastive Divergence"),
        ("Tieleman", "Using Fast Weights to Improve Persistent Contrastive Divergence"),
    ],
    13: [
        ("Meilă Jordan", "Learning with Mixtures of Trees"),
        ("Meilă Jordan", "Estimating Dependency Structure as a Hidden Variable"),
        ("Meilă Jaakkola", "Tractable Bayesian Learning of Tree Belief Networks"),
        ("Friedman Koller", "Being Bayesian About Network Structure"),
    ],
    14: [("", "A New Measure of Edit Distance between Labeled Trees")],
    16: PHYSICS,
}


def cells(number):
    return json.loads(NOTEBOOKS[number].read_text(encoding="utf-8"))["cells"]


@pytest.mark.parametrize("number", READINGS)
def test_the_reading_list_opens_with_the_works_that_the_course_follows(number):
    _, text = "".join(cells(number)[-1]["source"]).split("## Reading\n")
    entries = [" ".join(entry.split()) for entry in re.findall(r"^- (.*(?:\n  .*)*)", text, re.M)]
    works = READINGS[number]
    for entry, (authors, title) in zip(entries[: len(works)], works, strict=True):
        before, found, guidance = entry.lower().partition(title.lower())
        assert found, f"expected {title!r} in {entry!r}"
        assert all(author in before for author in authors.lower().split())
        assert len(guidance.split()) > 5, f"nothing says what to look for in {title!r}"


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_a_notebook_is_stored_after_one_clean_run(number):
    code = [cell for cell in cells(number) if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    kinds = {out.get("name", out["output_type"]) for cell in code for out in cell["outputs"]}
    assert not kinds & {"stderr", "error"}


def test_every_notebook_is_in_the_table_of_contents():
    contents = (FOLDER / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\((\w+\.ipynb)\)", contents) == [path.name for path in NOTEBOOKS.values()]
