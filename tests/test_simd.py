import os
import subprocess
import sys
from pathlib import Path

from pgm_ext import _kernels
from pgm_ext._kernels import tables_structure, tables_sweeps


def test_vectorised_kernels_come_from_the_chosen_variant():
    assert Path(tables_sweeps.__file__).parent.name == _kernels.VARIANT


def test_scalar_kernels_serve_every_variant():
    assert Path(tables_structure.__file__).parent.name == "_kernels"


def test_a_misspelt_variant_is_refused():
    done = subprocess.run(
        [sys.executable, "-c", "import pgm_ext._kernels"],
        env=os.environ | {"PGM_EXT_SIMD": "avx3"},
        capture_output=True,
        text=True,
    )
    assert "PGM_EXT_SIMD is 'avx3'" in done.stderr
