"""Queries on whole frames, against pyAgrum's lazy propagation row by row."""

import time
import tracemalloc
from functools import cache, partial

import numpy as np
import pandas as pd
import pyagrum as gum

from benchmarks.harness import Table, duration, megabytes, race, speedup, timed
from benchmarks.topics import exact
from pgm_ext.inference import ExactInference

NETWORKS = ["insurance", "alarm", "water", "barley", "hailfinder", "hepar2", "win95pts"]
N_ROWS, EMPTY = 50_000, 0.2
WORKER_MEMORY = 1e9

load = cache(exact.load)


def draw_frame(model, n_rows, empty=EMPTY, seed=0):
    """Rows from the network, as columns of strings with some cells emptied at random."""
    frame = ExactInference(model).sample(n_rows, seed=seed)
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < empty)


def as_categories(model, frame):
    return frame.astype({name: pd.CategoricalDtype(model.states[name]) for name in frame})


def our_posterior(model, frame, target):
    return ExactInference(model).predict_proba(frame, [target]).to_numpy()


def our_scores(model, frame):
    return ExactInference(model).score_samples(frame).to_numpy()


def our_completion(model, frame):
    return ExactInference(model).predict(frame)


def row_by_row(network, frame, ask, target=None):
    engine = gum.LazyPropagation(network)
    engine.setNumberOfThreads(1)
    if target is not None:
        engine.addTarget(target)
    answers = []
    for row in frame.to_dict("records"):
        engine.setEvidence({name: cell for name, cell in row.items() if isinstance(cell, str)})
        answers.append(ask(engine))
    return answers


def their_posterior(network, frame, target):
    return row_by_row(network, frame, lambda engine: engine.posterior(target).toarray(), target)


def their_scores(network, frame):
    return np.log(row_by_row(network, frame, lambda engine: engine.evidenceProbability()))


def their_completion(network, frame):
    def ask(engine):
        try:
            return engine.mpe().todict(withLabels=True)
        except gum.FatalError:  # "Empty tensor", on some rows
            return {}

    return row_by_row(network, frame, ask)


def compare(name, n_rows, n_theirs):
    """Yield each query's name and its seconds a row: ours on both kinds of frame, and theirs."""
    model, network = load(name)
    frame = draw_frame(model, n_rows)
    target = max(sorted(model), key=model.degree)
    queries = [
        ("posterior", frame.drop(columns=target), our_posterior, their_posterior, [target]),
        ("likelihood", frame, our_scores, their_scores, []),
        ("imputation", frame, our_completion, their_completion, []),
    ]
    for query, strings, ours, theirs, more in queries:
        few = strings[:n_theirs]
        expected, their_time = timed(partial(theirs, network, few, *more))
        found, first_time = timed(partial(ours, model, strings, *more))
        found = found[:n_theirs]
        if query == "imputation":  # ties may break either way
            expected = pd.DataFrame(expected).dropna(how="all")
            found, expected = (
                our_scores(model, found.loc[expected.index]),
                our_scores(model, expected),
            )
        np.testing.assert_allclose(found, expected, atol=1e-9)
        calls = [partial(ours, model, f, *more) for f in (strings, as_categories(model, strings))]
        times = race(*calls, budget=0.5) if first_time < 0.5 else [first_time, timed(calls[1])[1]]
        yield query, times[0] / n_rows, times[1] / n_rows, their_time / n_theirs


def against_pyagrum():
    table = Table(
        "Frames with a fifth of the cells empty",
        f"Time a row, from the pgmpy model and a frame of {N_ROWS:,} rows (munin: 2,000) to the "
        "result. pyAgrum's `LazyPropagation` is built once and timed on the first 200 rows (munin: "
        "5). The posterior is that of the variable with most neighbours, whose column is dropped. "
        "Imputation is the most probable joint state, on which pyAgrum fails for some rows. "
        "The answers agree to 1e-9. The speed-up is "
        "that on columns of strings.",
        ["Network", "Variables", "Query", "Strings", "Categoricals", "pyAgrum", "Speed-up"],
    )
    for name, *sizes in [*((name, N_ROWS, 200) for name in NETWORKS), ("munin", 2000, 5)]:
        for query, *times in compare(name, *sizes):
            n_variables = len(load(name)[0])
            table.add(name, n_variables, query, *map(duration, times), speedup(times[2], times[0]))
    return table


def look_up(log_tables, frame):
    codes = {name: getattr(cells.array, "codes", cells.values) for name, cells in frame.items()}
    total = np.zeros(len(frame))
    for scope, values in log_tables:
        total += values[tuple(codes[name] for name in scope)]
    return total


def complete_rows():
    table = Table(
        "The likelihood of complete rows",
        f"{N_ROWS:,} rows of categoricals. NumPy indexes each log table, made beforehand, with the "
        "columns' codes. Our time includes building the engine and checking the cells.",
        ["Network", "pgm_ext", "NumPy", "Speed-up"],
    )
    for name in ("insurance", "alarm", "hailfinder", "win95pts"):
        model, _ = load(name)
        frame = as_categories(model, draw_frame(model, N_ROWS, empty=0))
        with np.errstate(divide="ignore"):
            logs = [(c.variables, np.log(c.values / c.values.sum(axis=0))) for c in model.cpds]
        ours, theirs = partial(our_scores, model, frame), partial(look_up, logs, frame)
        np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
        times = race(ours, theirs)
        table.add(name, *map(duration, times), speedup(times[1], times[0]))
    return table


def growth():
    table = Table(
        "Time and memory against the number of rows",
        "alarm, as categoricals with a fifth of the cells empty. Memory is the peak of what the "
        "call allocates, less its result.",
        ["Query", "Rows", "Time", "Memory"],
    )
    model, _ = load("alarm")
    parts = [as_categories(model, draw_frame(model, 100_000, seed=seed)) for seed in range(10)]
    engine, frames = ExactInference(model), [parts[0], pd.concat(parts, ignore_index=True)]
    for name, query in [
        ("likelihood", engine.score_samples),
        ("posterior", partial(engine.predict_proba, variables=["HR"])),
        ("imputation", engine.predict),
    ]:
        times = race(*(partial(query, frame) for frame in frames), repeats=3)
        for frame, seconds in zip(frames, times, strict=True):
            tracemalloc.start()
            result = query(frame)
            held, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            table.add(name, f"{len(result):,}", duration(seconds), megabytes(peak - held))
    return table


def draw_partition(engine, n_rows, seed):
    """State indices as floats, with NaN for the empty cells."""
    frame = engine.sample(n_rows, seed=seed).astype(float)
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < EMPTY)


def on_dask(n_partitions=100, n_rows=50_000):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    table = Table(
        "A Dask DataFrame larger than a worker's memory",
        "alarm's rows, drawn partition by partition on a local cluster of two workers, and scored "
        "with `map_partitions(engine.score_samples)`. The time is on the clock, and includes "
        "drawing. The first partition's scores equal those of a direct call.",
        ["Rows", "Frame", "A worker's limit", "Time", "Mean score"],
    )
    model = load("alarm")[0].copy()
    model.cpds = [
        type(c)(c.variable, c.variable_card, c.get_values(), c.variables[1:], c.cardinality[1:])
        for c in model.cpds
    ]
    engine = ExactInference(model)
    draw = partial(draw_partition, engine, n_rows)
    first = draw(0)
    n_bytes = n_partitions * first.memory_usage().sum()
    assert n_bytes > WORKER_MEMORY
    local = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": WORKER_MEMORY}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        frame = dd.from_map(draw, range(n_partitions), meta=first[:0])
        started = time.monotonic()
        scores = frame.map_partitions(engine.score_samples, meta=("log_probability", float))
        mean = scores.mean().compute()
        seconds = time.monotonic() - started
        np.testing.assert_array_equal(scores.partitions[0].compute(), engine.score_samples(first))
    sizes = map(megabytes, (n_bytes, WORKER_MEMORY))
    table.add(f"{n_partitions * n_rows:,}", *sizes, duration(seconds), f"{mean:.3f}")
    return table


def run():
    yield against_pyagrum()
    yield complete_rows()
    yield growth()
    yield on_dask()
