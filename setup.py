"""Build the modules in `cython_kernels`, and each vectorised one once for every SIMD variant.

`PGM_EXT_SIMD` names the variants to build, or is `native` for the fastest that this CPU runs.
`PGM_EXT_KERNELS` names the modules; both take commas. `PGM_EXT_CHECKED=1` turns bounds checks on.
"""

import gc
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import warnings
from functools import cache
from pathlib import Path

import Cython
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PLATFORM = sysconfig.get_platform()
if PLATFORM.startswith("win"):  # MSVC
    FLAGS, VECTORISED = ["/O2", "/fp:precise"], []
    X86_VARIANTS = {"avx2": ["/arch:AVX2"]}
else:  # GCC or Clang. Never -ffast-math: it flushes subnormals and turns NaNs into numbers.
    FLAGS, VECTORISED = ["-O2", "-g0", "-fno-math-errno", "-fno-trapping-math"], ["-O3"]
    AVX2 = [*VECTORISED, "-mavx2", "-mfma", "-mpopcnt"]
    AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
    X86_VARIANTS = {"avx2": AVX2, "avx512": AVX2 + AVX512}

# On x86-64 the baseline only serves CPUs without AVX2, so it is compiled quickly. On Arm it has
# NEON, and is the one variant, as it is in a universal macOS build.
IS_X86 = PLATFORM.endswith(("x86_64", "amd64"))
VARIANTS = {"baseline": [], **X86_VARIANTS} if IS_X86 else {"baseline": VECTORISED}

# cython_kernels/grid/sweeps.pyx becomes the module pgm_ext._kernels.grid_sweeps.
PACKAGE = "pgm_ext._kernels"
SOURCES = {
    "_".join(path.with_suffix("").parts[1:]): [str(path)]
    for path in sorted(Path("cython_kernels").rglob("*.pyx"))
} | {"support": []}  # Cython writes this one: the memoryviews and functions that all share

# These have no loop that gains from wider registers, and are built once, for any CPU.
SCALAR = {
    "chains_hybrid",
    "chains_jumps",
    "cpu",
    "forest_search",
    "grid_cut",
    "support",
    "tables_elimination",
    "tables_region_sets",
    "tables_rows_cells",
    "tables_structure",
    "tables_words",
    "trees_families",
    "trees_rooted",
}

# Cython's inline shortcuts into CPython take a fifth of the compiler's time. The vectorised
# modules, which are built up to three times and spend little of their own in Python, do without.
SHORTCUTS = ["FAST_THREAD_STATE", "UNPACK_METHODS", "USE_DICT_VERSIONS", "USE_PYLONG_INTERNALS"]
SHORTCUTS += ["USE_PYLIST_INTERNALS", "USE_TYPE_SLOTS", "USE_UNICODE_INTERNALS"]
PLAIN_CALLS = [f"-DCYTHON_{name}=0" for name in SHORTCUTS]

CHECKED = bool(os.environ.get("PGM_EXT_CHECKED"))

# Set here because a directive in a .pyx header does not reach inline functions in a .pxd.
DIRECTIVES = {
    "auto_pickle": False,
    "autotestdict": False,
    "boundscheck": CHECKED,
    "cdivision": True,
    "emit_code_comments": False,
    "initializedcheck": CHECKED,
    "language_level": 3,
    "wraparound": False,
}

# Named after the settings, so that changed ones never reuse stale binaries.
SETTINGS = (Cython.__version__, FLAGS, PLAIN_CALLS, VARIANTS, DIRECTIVES)
BUILD = Path("build", hashlib.sha1(repr(SETTINGS).encode()).hexdigest()[:8])


@cache
def translate(name):
    """Translate a module to C, once for all its variants, and return the file."""
    [translated] = cythonize(
        Extension(f"{PACKAGE}.{name}", SOURCES[name]),
        build_dir=str(BUILD),
        include_path=["cython_kernels"],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=f"{PACKAGE}.support",
    )
    return translated.sources[0]


class BuildKernels(build_ext):
    """Translates each module just before it is compiled, while other threads run the compiler."""

    translating = threading.Lock()  # Cython is not thread-safe

    def build_extension(self, extension):
        """Build from a copy of the C file, which gives each variant its own object file."""
        with self.translating:
            source = translate(extension.name.rpartition(".")[2])
        extension.sources = [str(shutil.copy2(source, BUILD / f"{extension.name}.c"))]
        super().build_extension(extension)

    def copy_extensions_to_source(self):
        """Make a variant's folder only now: import takes it as the sign of a finished build."""
        for extension in self.extensions:
            Path(*extension.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


def native_variant():
    """Return the last variant whose instruction sets the compiler finds on this CPU."""
    if len(VARIANTS) == 1:
        return "baseline"
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC")).split()
    command = [*compiler, "-march=native", "-dM", "-E", "-x", "c", os.devnull]
    macros = subprocess.check_output(command, text=True).split()
    return [
        variant
        for variant, flags in VARIANTS.items()
        if all(f"__{flag[2:].upper()}__" in macros for flag in flags if flag.startswith("-mavx"))
    ][-1]


def chosen(setting, names):
    """Return the names that the environment variable `setting` lists, or else all."""
    return os.environ[setting].split(",") if os.environ.get(setting) else list(names)


def extensions():
    """Yield the scalar modules, which lie in the package, and a folder of others per variant."""
    modules = chosen("PGM_EXT_KERNELS", SOURCES)
    for variant in chosen("PGM_EXT_SIMD", VARIANTS):
        variant = native_variant() if variant == "native" else variant
        flags = FLAGS + PLAIN_CALLS + VARIANTS[variant]
        for name in sorted(set(modules) - SCALAR):
            yield Extension(f"{PACKAGE}.{variant}.{name}", [], extra_compile_args=flags)
    for name in sorted(set(modules) & SCALAR):
        yield Extension(f"{PACKAGE}.{name}", [], extra_compile_args=FLAGS)


gc.disable()  # Cython's trees live to the end, and scanning them takes a third of its time
build_options = {"parallel": os.cpu_count()}
if "editable_wheel" in sys.argv or "--inplace" in sys.argv:
    build_options["build_lib"] = str(BUILD / "lib")  # kept, so that rebuilds are incremental
    warnings.filterwarnings("ignore", "Editable installation")  # general advice, not a fault

setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=list(extensions()),
    options={"build_ext": build_options},
)
