"""The most probable state of the UAI 2014 tasks, beside toulbar2 and without each part."""

import csv
import gzip
import math
import shutil
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import pytoulbar2

from benchmarks.harness import Table, data_folder, duration, race, speedup, timed
from pgm_ext.inference import AutoInference, budget
from pgm_ext.inference.tables.optimum import ascent, branching, schedule
from pgm_ext.inference.tables.optimum.bounds import Bounds
from pgm_ext.readwrite import read_uai, read_uai_evidence

PEER_SECONDS, SHORT_SECONDS, TOLERANCE = 10, 0.5, 1e-4


def unpack(folder):
    """Return each task's best known log10 weight by its plain file, which both programs read."""
    source, tasks = data_folder("uai_map"), {}
    for name, best in list(csv.reader((source / "best.csv").read_text().splitlines()))[1:]:
        path = Path(folder, f"{name}.uai")
        path.write_bytes(gzip.decompress((source / f"{name}.uai.gz").read_bytes()))
        for evidence in source.glob(f"{name}.uai.evid"):
            shutil.copy(evidence, folder)
        tasks[path] = float(best)
    return tasks


def load(path):
    evidence = path.with_suffix(".uai.evid")
    return read_uai(path), read_uai_evidence(evidence) if evidence.exists() else {}


def explain(model, evidence):
    with warnings.catch_warnings(action="ignore"):
        return AutoInference(model).explain(evidence)


def by_us(path):
    return explain(*load(path))


def by_peer(path):
    """Return toulbar2's state, and whether it is proved. It reads the evidence file by itself."""
    network = pytoulbar2.CFN(resolution=7)
    network.Read(str(path))
    states, cost, _ = network.Solve(timeLimit=PEER_SECONDS)
    return states, network.GetDDualBound() >= cost - 1e-6


def log10_weight(model, states):
    entries = (
        factor.values[*(states[int(name.removeprefix("var_"))] for name in factor.variables)]
        for factor in model.factors
    )
    return sum(map(math.log10, entries))


def against_toulbar2(tasks):
    table = Table(
        "The UAI 2014 tasks",
        f"Log10 weights. `AutoInference.explain` has its defaults, and toulbar2 {PEER_SECONDS} "
        "seconds. Times include reading the file.",
        ["Task", "Best known", "Ours", "Our bound", "Time", "toulbar2", "Its time", "Speed-up"],
    )
    ratios = []
    for path, best in tasks.items():
        (states, proved), theirs = timed(partial(by_peer, path))
        found, ours = timed(partial(by_us, path))
        if proved and max(ours, theirs) < 1:
            theirs, ours = race(partial(by_peer, path), partial(by_us, path))
        model = read_uai(path)
        weight, rival = log10_weight(model, found.states), log10_weight(model, states)
        bound = found.upper_bound / math.log(10)
        assert math.isclose(weight, found.log_weight / math.log(10))
        assert max(rival, best - 1e-4) <= bound + 1e-6
        if both := proved and found.optimal:
            assert math.isclose(weight, rival, abs_tol=1e-4)
            ratios.append(theirs / ours)
        table.add(
            path.stem,
            f"{best:.4f}",
            f"{weight:.4f}",
            "proved" if found.optimal else f"{bound:.4f}",
            duration(ours),
            f"{rival:.4f}" + ", proved" * proved,
            duration(theirs),
            speedup(theirs, ours) if both else "",
        )
    table.add("Geometric mean", *[""] * 6, speedup(geometric_mean(ratios), 1))
    return table


def skip(*_):
    pass


def keep_all(bounds, bound, tables, reduced_costs):
    bounds.offset, bounds.remainder = bounds.offset + bound, bounds.remainder.with_values(tables)


def without_each_part(paths):
    paths = [*paths, *sorted(data_folder("uai").glob("linkage_*.uai"))]
    table = Table(
        "Each part switched off",
        f"The same tasks and the linkage models of the marginal tasks, {len(paths)} in all, with "
        f"the work of {SHORT_SECONDS} seconds. The best weight is that of any row, to 0.01%.",
        ["Without", "Proved", "At the best weight", "Time, geometric mean"],
    )
    switches = {
        "nothing": [],
        "dual ascent": [(ascent, "_is_precise", lambda _: False)],
        "pruning by the gap": [(Bounds, "prune", keep_all)],
        "cores": [(schedule.CoreSearch, "run", skip)],
        "branch and bound": [(branching, "_branch", skip)],
        "max-product": [(schedule, "propagate", skip)],
        "annealing": [(schedule, "anneal", skip)],
        "cutset search": [(schedule.CutsetSearch, "run", skip)],
    }
    loaded, runs = list(map(load, paths)), {}
    for name, patches in switches.items():
        with ExitStack() as stack:
            for arguments in [(budget, "DEFAULT_SECONDS", SHORT_SECONDS), *patches]:
                stack.enter_context(patch.object(*arguments))
            runs[name] = [timed(partial(explain, *task)) for task in loaded]
    columns = list(zip(*runs.values(), strict=True))
    peaks = [max(found.log_weight for found, _ in column) for column in columns]
    for name, run in runs.items():
        results, seconds = zip(*run, strict=True)
        pairs = list(zip(results, peaks, strict=True))
        assert all(x.upper_bound >= peak - 1e-6 for x, peak in pairs)
        n_best = sum(x.log_weight >= peak - TOLERANCE * abs(peak) for x, peak in pairs)
        table.add(name, sum(x.optimal for x in results), n_best, duration(geometric_mean(seconds)))
    return table


def run():
    with tempfile.TemporaryDirectory() as folder:
        tasks = unpack(folder)
        yield against_toulbar2(tasks)
        yield without_each_part(tasks)
