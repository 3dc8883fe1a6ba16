"""Compressed files."""

import gzip
import lzma

import pytest

from pgm_ext import TooLargeError
from pgm_ext.readwrite import read_uai, read_uai_evidence, text, write_uai

MODEL = b"\xef\xbb\xbfMARKOV\r\n1 3 1 # note\r1 0\r\n3 2 0 5\r\n"

pytestmark = pytest.mark.parametrize(
    ("suffix", "module"), [(".gz", gzip), (".xz", lzma), (".GZ", gzip)]
)


def test_models_and_evidence_go_by_suffix(tmp_path, suffix, module):
    (path := tmp_path / f"a{suffix}").write_bytes(module.compress(MODEL))
    write_uai(read_uai(path), path)
    assert module.decompress(path.read_bytes()) == b"MARKOV\n1\n3\n1\n1 0\n\n3\n2.0 0.0 5.0\n"
    path.write_bytes(module.compress(b"1 0 2"))
    assert read_uai_evidence(str(path)) == {"var_0": 2}


def test_damage_is_named(tmp_path, suffix, module):
    whole, path = module.compress(MODEL), tmp_path / f"a{suffix}"
    for data in (MODEL, whole[:-5], whole[:12] + b"\xff" * 9 + whole[21:]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"a{suffix} is not a sound"):
            read_uai(path)


def test_the_limit_is_on_the_text(tmp_path, monkeypatch, suffix, module):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10_000)
    (path := tmp_path / f"a{suffix}").write_bytes(module.compress(MODEL + b" " * 10_000))
    with pytest.raises(TooLargeError, match=f"a{suffix}"):
        read_uai(path)
