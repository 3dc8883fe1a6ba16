"""Reading and writing UAI files."""

import tempfile
from pathlib import Path

import numpy as np
import pyagrum as gum
from pgmpy.readwrite import UAIReader

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.readwrite import read_uai, write_uai
from tests.oracles.tables import ising


def beside_pgmpy(folder, side):
    path = folder / "grid.uai"
    write_uai(ising(side, 0.3, 0.5, seed=0), path)
    peer, theirs = timed(lambda: UAIReader(str(path)).get_model())
    for found, expected in zip(read_uai(path).factors, peer.factors, strict=True):
        assert np.array_equal(found.values, expected.values)
    [mine] = race(lambda: read_uai(path))
    return len(peer.factors), duration(mine), duration(theirs), speedup(theirs, mine)


def beside_pyagrum(name):
    path = str(data_folder("uai") / f"{name}.uai")
    assert len(read_uai(path)) == gum.loadMRF(path).size()
    mine, theirs = race(lambda: read_uai(path), lambda: gum.loadMRF(path), repeats=3)
    return name, duration(mine), duration(theirs), speedup(theirs, mine)


def scaling(folder, side):
    model, path = ising(side, 0.3, 0.5, seed=0), folder / "grid.uai"
    times = race(lambda: write_uai(model, path), lambda: read_uai(path), repeats=1)
    return f"{len(model.factors):,}", *map(duration, times)


def run():
    with tempfile.TemporaryDirectory() as name:
        yield Table(
            "Reading UAI files, beside pgmpy",
            "Binary grids, from the file to a pgmpy model.",
            ["Factors", "pgm_ext", "pgmpy", "Speed-up"],
            [beside_pgmpy(Path(name), side) for side in (3, 4)],
        )
        yield Table(
            "UAI files, by size",
            "Binary grids.",
            ["Factors", "Writing", "Reading"],
            [scaling(Path(name), side) for side in (18, 58, 183)],
        )
    yield Table(
        "Reading UAI files, beside pyAgrum",
        "Competition files. Each library builds its own kind of model.",
        ["File", "pgm_ext", "pyAgrum", "Speed-up"],
        [beside_pyagrum(name) for name in ("Grids_15", "Segmentation_11", "ObjectDetection_13")],
    )
