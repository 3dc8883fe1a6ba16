"""Build each module in `cython_kernels` once for every SIMD variant of the platform.

For a quick rebuild, `PGM_EXT_KERNELS` names the modules to build (separated by commas) and
`PGM_EXT_SIMD` the one variant. `PGM_EXT_CHECKED=1` turns Cython's bounds checks on.
"""

import hashlib
import os
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PLATFORM = sysconfig.get_platform()
if PLATFORM.startswith("win"):  # MSVC
    FLAGS = ["/O2", "/fp:precise"]
    X86_VARIANTS = {"avx2": ["/arch:AVX2"]}
else:  # GCC or Clang. Never -ffast-math: it flushes subnormals and turns NaNs into numbers.
    FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math"]
    AVX2 = ["-mavx2", "-mfma", "-mpopcnt"]
    AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    X86_VARIANTS = {"avx2": AVX2, "avx512": AVX2 + AVX512}

# On Arm the baseline includes NEON. A universal macOS build gets the baseline alone.
VARIANTS = {"baseline": []} | (X86_VARIANTS if PLATFORM.endswith(("x86_64", "amd64")) else {})

# cython_kernels/grid/sweeps.pyx becomes the module pgm_ext._kernels.grid_sweeps.
SOURCES = {
    "_".join(path.with_suffix("").parts[1:]): path
    for path in sorted(Path("cython_kernels").rglob("*.pyx"))
}

CHECKED = bool(os.environ.get("PGM_EXT_CHECKED"))

# Set here because a directive in a .pyx header does not reach inline functions in a .pxd.
DIRECTIVES = {
    "auto_pickle": False,
    "autotestdict": False,
    "boundscheck": CHECKED,
    "cdivision": True,
    "initializedcheck": CHECKED,
    "language_level": 3,
    "wraparound": False,
}

# Named after the settings, so that changed flags never reuse stale binaries.
BUILD = Path("build", hashlib.sha1(repr((FLAGS, VARIANTS, DIRECTIVES)).encode()).hexdigest()[:8])


def extensions(name):
    """Translate a module to C once, and yield an extension for each variant."""
    [translated] = cythonize(
        Extension(f"pgm_ext._kernels.{name}", [str(SOURCES[name])]),
        build_dir=str(BUILD),
        include_path=["cython_kernels"],
        compiler_directives=DIRECTIVES,
    )
    # The module that detects the CPU has to run on every CPU.
    variants = ["baseline"] if name == "cpu" else chosen("PGM_EXT_SIMD", VARIANTS)
    for variant in variants:
        for folder in (BUILD / variant, Path("pgm_ext/_kernels", variant)):
            folder.mkdir(parents=True, exist_ok=True)
        # A copy of the C file gives each variant its own object file.
        copy = shutil.copy2(translated.sources[0], BUILD / variant / f"{name}.c")
        yield Extension(
            f"pgm_ext._kernels.{variant}.{name}",
            [str(copy)],
            extra_compile_args=FLAGS + VARIANTS[variant],
        )


def chosen(setting, names):
    """Return the names that the environment variable `setting` lists, or else all."""
    return os.environ[setting].split(",") if os.environ.get(setting) else list(names)


modules = chosen("PGM_EXT_KERNELS", SOURCES)
build_options = {"parallel": os.cpu_count()}
if "editable_wheel" in sys.argv or "--inplace" in sys.argv:
    build_options["build_lib"] = str(BUILD / "lib")  # kept, so that rebuilds are incremental

setup(
    ext_modules=[e for name in modules for e in extensions(name)],
    options={"build_ext": build_options},
)
