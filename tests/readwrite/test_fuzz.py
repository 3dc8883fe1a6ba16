"""A damaged UAI file or bracket text gives a sound result or a ValueError that says where."""

import random

import pytest
from pgmpy.models import DiscreteBayesianNetwork

from pgm_ext import TooLargeError
from pgm_ext.readwrite import format_bracket, parse_bracket, read_uai, read_uai_evidence, write_uai
from tests.saved.mutation import mutate_bytes, mutate_words

MODELS = [
    "MARKOV\n3\n2 1 3\n3\n2 0 2\n1 1\n0\n6\n1 0 2e-3 4 5 6 # note\n1 0.5\n1 2\n",
    "BAYES\n3\n2 2 1\n3\n1 0\n2 0 1\n3 0 1 2\n2 .5 .5\n4 0.1 0.9 1 0\n4 1 1 1 1\n",
    "MARKOV 2 2 2 0",
]
EVIDENCE = ["2 0 1 3 0\n", "1\n2 0 1 3 0\n", "2\n1 0 1\n2 1 0 2 2\n", "0 \n"]
NUMBERS = [
    *["0", "1", "2", "3", "64", "65", "-1", "-0", "+1", "1.5", "1_0", "0x1", "٣", "²", "\0", "#"],
    *["nan", "inf", "1e999", "1e-999", "1e308", "5e-324", "9" * 10, "9" * 18, "9" * 5000],
    *["BAYES", "MARKOV"],
]
N_TRIALS = 300


def damaged_files(texts, path, n_trials):
    rng = random.Random(0)
    for _ in range(n_trials):
        data = mutate_words(text := rng.choice(texts), NUMBERS, rng).encode()
        path.unlink(missing_ok=True)  # some file systems flush a file that is overwritten
        path.write_bytes(data if rng.random() < 0.8 else mutate_bytes(text.encode(), rng))
        yield path


def attempt(read, source, where, **options):
    try:
        return read(source, **options)
    except TooLargeError:
        return None
    except ValueError as error:
        message = str(error)
    assert where in message
    assert len(message) < 1000
    return None


def tables(model):
    factors = model.cpds if isinstance(model, DiscreteBayesianNetwork) else model.factors
    return [(factor.variables, factor.values.tolist()) for factor in factors]


def test_models(tmp_path):
    files = damaged_files(MODELS, tmp_path / "model.uai", N_TRIALS)
    read = [attempt(read_uai, path, "model.uai, line ") for path in files]
    accepted = [model for model in read if model is not None]
    assert 0 < len(accepted) < len(read)
    for model in accepted:
        write_uai(model, tmp_path / "again.uai")
        assert tables(read_uai(tmp_path / "again.uai")) == tables(model)


@pytest.mark.parametrize("sample", [None, 0, 1])
def test_evidence(tmp_path, sample):
    files = damaged_files(EVIDENCE, tmp_path / "model.evid", N_TRIALS)
    read = [attempt(read_uai_evidence, path, "model.evid, line ", sample=sample) for path in files]
    states = [state for evidence in read if evidence for state in evidence.values()]
    assert None in read
    assert min(states) >= 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MARKOV 1 2 1 1 0 2 1_0 1", "holds '1_0'"),
        ("MARKOV 1 2 1 1 0 2 ٣ 1", "holds '٣'"),
        ("MARKOV 1 ٣ 0", "found '٣'"),
        ("BAYES 1 2 1 1 0 2 1e308 1e308", "does not sum to 1"),
    ],
)
def test_odd_numbers_are_refused(tmp_path, text, message):
    (path := tmp_path / "model.uai").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        read_uai(path)


def test_brackets():
    rng, marks = random.Random(0), ["{", "}", "\\", "\\\\", "{}", "\n", "\0", "é", "\ud800"]
    texts = [mutate_words(r"{a{b\{}{{c d}{}} {e\\}}{f}", marks, rng) for _ in range(N_TRIALS)]
    read = [attempt(parse_bracket, text, "at position ") for text in texts]
    accepted = [tree for tree in read if tree is not None]
    assert 0 < len(accepted) < len(read)
    for tree in accepted:
        again = parse_bracket(format_bracket(tree))
        assert list(again.edges) == list(tree.edges)
        assert dict(again.nodes("label")) == dict(tree.nodes("label"))
