import os
import subprocess
import sys

from pgm_ext import _kernels
from pgm_ext._kernels import tables_sweeps


def test_kernels_come_from_the_chosen_variant():
    assert os.path.basename(os.path.dirname(tables_sweeps.__file__)) == _kernels.VARIANT


def test_a_misspelt_variant_is_refused():
    done = subprocess.run(
        [sys.executable, "-c", "import pgm_ext._kernels"],
        env=os.environ | {"PGM_EXT_SIMD": "avx3"},
        capture_output=True,
        text=True,
    )
    assert "PGM_EXT_SIMD is 'avx3'" in done.stderr
