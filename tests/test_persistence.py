"""Saving and loading."""

import copy
import datetime as dt
import enum
import io
import json
import os
import random
import subprocess
import sys
import warnings
import zipfile
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property, partial
from uuid import UUID
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

import pgm_ext
from pgm_ext import cluster, inference, models, structure
from pgm_ext.learning import ContrastiveDivergence, MaximumLikelihood, PseudoLikelihood
from pgm_ext.persistence import archive
from pgm_ext.persistence.layouts import LAYOUTS, MODELS
from tests.saved import examples, mutation
from tests.saved.examples import EM, EXAMPLES, FOLDER, POINTS, TABLE, answers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
each_example = pytest.mark.parametrize("name", EXAMPLES)
each_kept_file = pytest.mark.parametrize(
    "kept", sorted(FOLDER.glob("format_*/*.npz")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
N_TRIALS = 25


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # these tests write many files
    return tmp_path / "model.npz"


@cache
def _fitted(name):
    return EXAMPLES[name].fitted()


def fitted(name):
    return copy.deepcopy(_fitted(name))


def kept_file(name):
    return FOLDER / f"format_{archive.VERSION}" / f"{name}.npz"


def reloaded(model, path):
    pgm_ext.save(model, path)
    return pgm_ext.load(path)


def state(value):
    """Return all that an object holds, with its types and order, as values that == compares."""
    cls = type(value)
    if isinstance(value, np.ndarray):
        inside = [str(value.dtype), value.shape, *map(state, value.ravel().tolist())]
    elif isinstance(value, dict):
        inside = list(map(state, value.items()))
    elif isinstance(value, list | tuple):
        inside = list(map(state, value))
    elif isinstance(value, set | frozenset):
        inside = sorted(map(repr, value))
    elif isinstance(value, np.random.Generator):
        inside = state((value.bit_generator.state, value.bit_generator.seed_seq.state))
    elif isinstance(value, np.random.RandomState):
        inside = state(value.get_state())
    elif cls.__module__.startswith(("pgm_ext", "pgmpy")):
        caches = {
            name for name in vars(value) if isinstance(getattr(cls, name, 0), cached_property)
        }
        caches -= {"_node", "_adj", "_pred"} if not hasattr(value, "_editable_copy") else set()
        names = sorted(vars(value).keys() - caches - {"__networkx_cache__"})
        inside = [(name, state(vars(value)[name])) for name in names]
    else:
        inside = repr(value)
    return cls, inside


def assert_survives(model, path):
    loaded = reloaded(model, path)
    assert state(loaded) == state(model)
    return loaded


def test_importing_the_package_is_quiet_and_loads_nothing_heavy():
    code = "import sys, pgm_ext; assert not {'numpy', 'pgmpy', 'sklearn'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=FOLDER.parents[1])
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert {"load", "save"} <= set(dir(pgm_ext))
    assert not hasattr(pgm_ext, "dump")


def test_every_public_model_has_a_layout_and_an_example():
    public = [getattr(m, name) for m in (models, cluster, structure) for name in m.__all__]
    fittable = {cls for cls in public if hasattr(cls, "fit")}
    assert fittable <= {layout.cls for layout in MODELS}
    assert {layout.tag for layout in MODELS} <= set(EXAMPLES)
    tags = [layout.tag for layout in LAYOUTS if not issubclass(layout.cls, np.integer)]
    assert len(set(tags)) == len(tags)


def fields_in(node):
    """Return the tag and the name of every field."""
    if isinstance(node, list):
        return set().union(*map(fields_in, node))
    if not isinstance(node, dict):
        return set()
    return {(node["type"], key) for key in node}.union(*map(fields_in, node.values()))


@each_example
def test_the_newest_kept_file_has_the_fields_that_are_written(name, path):
    pgm_ext.save(fitted(name), path)
    written, kept = (mutation.read_contents(file).model for file in (path, kept_file(name)))
    assert fields_in(written) == fields_in(kept)


@each_kept_file
def test_kept_files_give_their_answers(kept):
    name, expected = kept.stem, json.loads(kept.with_suffix(".json").read_text())
    for found, wanted in zip(answers(name, pgm_ext.load(kept)), expected, strict=True):
        # The CRF's classifier works in single precision.
        np.testing.assert_allclose(found, wanted, 0, 1e-4 if "crf" in name else 1e-8)


@each_example
def test_a_fitted_model_keeps_every_attribute_and_answer(name, path):
    model = fitted(name)
    assert answers(name, assert_survives(model, path)) == answers(name, model)


@each_example
def test_an_unfitted_model_is_kept(name, path):
    assert_survives(EXAMPLES[name].new(), path)


@each_example
def test_a_loaded_model_fits_as_the_saved_one_does(name, path):
    model, fit = fitted(name), EXAMPLES[name].fit
    assert state(fit(reloaded(model, path))) == state(fit(model))


def test_a_loaded_crf_draws_what_the_saved_one_draws_next(path):
    model, image = fitted("deformable_crf"), examples.IMAGES[0]
    model.sample(image=image)
    loaded = reloaded(model, path)
    assert (loaded.sample(9, image=image) == model.sample(9, image=image)).all()
    assert loaded.generator(None).random() == model.generator(None).random()


VARIANTS = {
    "grid of one pixel": lambda: models.GridMRF([[[0, -np.inf]]], 0.5),
    "grid with a table per edge": lambda: models.GridMRF(
        examples.UNARY, (np.ones((2, 2, 2, 2)), np.ones((1, 3, 2, 2)))
    ),
    "given chains": lambda: models.FactorialHMM.from_parameters(
        [[1, 0]], [[[0.3, 0.7], [0, 1]]], [np.eye(2)], np.eye(2), seed=None
    ),
    "metered chains": lambda: models.FactorialHMM.from_sources(abs(POINTS), 2),
    "tree of one leaf": lambda: models.DynamicTree(1),
    "tree without roots": lambda: models.DynamicTree((3, 5), 3, span=3, roots=False),
    "positions on a grid": lambda: models.PositionEncodingDynamicTree((2, 3)),
    "a missing position": lambda: models.PositionEncodingDynamicTree(3, positions=[0, np.nan, 2]),
    "single precision": lambda: models.RestrictedBoltzmannMachine(2).fit(
        examples.COINS.astype(np.float32), ContrastiveDivergence(n_epochs=1)
    ),
    "chosen size": lambda: models.MixtureOfTrees([1, 2], shared_structure=True).fit(TABLE, EM),
    "forest of one column": lambda: models.MixtureOfTrees(1).fit(TABLE[[7]]),
    "tree of one column": lambda: structure.BayesianTree().fit(TABLE[[7]]),
    "order of one column": lambda: structure.OrderMCMC(n_samples=2).fit(TABLE[[7]]),
    "prior as a frame": lambda: structure.BayesianTree(
        edge_prior=pd.DataFrame(1.0, ["sky", 7], ["sky", 7])
    ).fit(TABLE[["sky", 7]]),
    "pseudo-likelihood": lambda: examples.field().fit(TABLE, PseudoLikelihood(max_iter=2)),
    "contrastive": lambda: examples.field().fit(TABLE, ContrastiveDivergence(2, n_epochs=1)),
    "engine with options": lambda: examples.field().fit(
        TABLE, MaximumLikelihood(engine=partial(inference.CCCP, regions="bethe"), max_iter=1)
    ),
    "given probabilities": lambda: examples.DeformableCRF(classes=[5, 3]).fit(
        examples.IMAGES,
        3 + 2 * examples.REGIONS,
        np.full((2, 8, 8, 2), 0.5),
        estimator=examples.MarginalLoss(2, n_epochs=1),
    ),
    "colour tracker": lambda: cluster.MeanShiftTracker(np.ones((9, 9, 4)), (1, 1, 5, 5)),
    "matrix bandwidth": lambda: cluster.GaussianMeanShift(np.eye(2)).fit(POINTS.to_numpy()),
    "numbered columns": lambda: cluster.LBG(2).fit(POINTS.set_axis([3, 1], axis=1)),
    "automatic bandwidth": lambda: cluster.TreeClustering().fit(POINTS[["x"]]),
    **{
        f"{kind} mixture": lambda kind=kind: cluster.GaussianMixture(
            3, method="mean_field", covariance_type=kind, random_state=0
        ).fit(POINTS)
        for kind in ("tied", "diag", "spherical")
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_options_are_kept(variant, path):
    assert_survives(VARIANTS[variant](), path)


def test_a_network_keeps_its_roles_attributes_and_orders(path):
    edges = [("c", "d"), ("a", "b"), ("b", "d"), ("a", "d"), ("c", "b")]
    network = DiscreteBayesianNetwork(edges, latents={"a"}, exposures={"b"})
    network.add_cpds(TabularCPD("a", 2, [[0.1], [0.9]]))
    network.name, network.edges["a", "b"]["weight"] = "unfinished", 2.5
    loaded = assert_survives(network, path)
    assert (loaded.latents, loaded.get_parents("d")) == ({"a"}, ["c", "b", "a"])
    assert_survives(models.MarkovRandomField(nx.gnm_random_graph(9, 20, seed=0).edges), path)


NAMES = [
    *[0, -(10**30), True, None, 0.1, -0.0, np.inf, np.nan, 1 + 2j, Fraction(1, 3), Decimal("1.10")],
    *["", "type", 'a"\n\0é\ud800', b"\xff", (), (1, ("a", 2.0)), frozenset({1, "a"}), range(3)],
    *[np.int8(1), np.int64(1), np.uint64(2**64 - 1), np.float32(0.1), np.float64("inf"), np.True_],
    *[
        np.str_("a"),
        np.bytes_(b"a"),
        np.datetime64("2020-03"),
        np.timedelta64(3, "ns"),
        UUID(int=1),
    ],
    *[dt.date(1, 2, 3), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3), pd.NA, pd.NaT],
    dt.datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
    dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3))),
    *[pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timestamp("1500-01-01", tz="UTC")],
    pd.Timestamp("2020-10-25 01:30", tz="UTC").tz_convert(ZoneInfo("Europe/Paris")),
    *[pd.Timedelta(1), pd.Period("1960Q3"), pd.Interval(0.5, 1.5, "left")],
    pd.Interval(pd.Timestamp("2020"), pd.Timestamp("2021")),
]


@pytest.mark.parametrize("name", NAMES, ids=lambda name: type(name).__name__)
def test_names_keep_their_type_and_value(name, path):
    assert_survives(models.DynamicTree(2, labels=[name, "other"]), path)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_generator_resumes(bits, path):
    seed = np.random.Generator(getattr(np.random, bits)(5))
    seed.spawn(2), seed.random(3)
    loaded = reloaded(models.FactorialHMM(seed=seed), path).seed
    assert (loaded.random(), loaded.spawn(1)[0].random()) == (
        seed.random(),
        seed.spawn(1)[0].random(),
    )


class Colour(enum.IntEnum):
    RED = 5


class OwnGrid(models.GridMRF):
    pass


@pytest.mark.parametrize(
    ("model", "culprit"),
    [
        (models.DynamicTree(2, labels=[Colour.RED, 1]), r"Colour.RED.* DynamicTree.origin.labels"),
        (models.FactorialHMM([2], names=[(1, len)]), "function len"),
        (models.FactorialHMM([2], names=[Colour]), "Colour"),
        (models.FactorialHMM([2], names=[partial(len)]), "len"),
        (OwnGrid(examples.UNARY, 1), "OwnGrid"),
        ("model.npz", r"save\(model, path\)"),
    ],
)
def test_what_cannot_be_saved_is_named_and_nothing_is_written(model, culprit, path):
    with pytest.raises(TypeError, match=culprit):
        pgm_ext.save(model, path)
    assert not list(path.parent.iterdir())


def test_a_model_that_would_not_load_is_not_saved(path):
    model = fitted("mixture_of_trees")
    model.parameters_.parents[0, 0] = 9
    with pytest.raises(ValueError, match="Cannot save this MixtureOfTrees: parents"):
        pgm_ext.save(model, path)
    assert not path.exists()


@pytest.mark.parametrize("name", ["dynamic_tree", "position_encoding_dynamic_tree"])
def test_pgmpys_own_methods_do_not_drop_the_parameters(name, path):
    with pytest.raises(TypeError, match=r"pgm_ext\.save"):
        fitted(name).save(str(path))
    with pytest.raises(TypeError, match=r"pgm_ext\.load"):
        type(fitted(name)).load(str(path))


def test_the_file_has_the_exact_name_opens_in_numpy_and_repeats(tmp_path):
    for name in ("model", "model.v2"):
        pgm_ext.save(fitted("grid_mrf"), str(tmp_path / name))
    assert sorted(os.listdir(tmp_path)) == ["model", "model.v2"]
    assert (tmp_path / "model").read_bytes() == (tmp_path / "model.v2").read_bytes()
    with np.load(tmp_path / "model", allow_pickle=False) as members:
        header = json.loads(members["header"].tobytes())
        assert (header["version"], header["model"]["type"]) == (2, "grid_mrf")
        assert members["float64"][:12].tolist() == examples.UNARY.ravel().tolist()


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(failure, path, monkeypatch):
    def fail(file, *args, **kwargs):
        file.write(b"half")
        raise failure

    path.write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(type(failure)):
        pgm_ext.save(fitted("grid_mrf"), path)
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_and_modes_are_kept_and_only_files_are_replaced(path, tmp_path):
    path.touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    pgm_ext.save(fitted("grid_mrf"), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert isinstance(pgm_ext.load(path), models.GridMRF)
    os.mkfifo(tmp_path / "pipe")
    for target in (tmp_path, tmp_path / "pipe", tmp_path / "absent" / "model"):
        with pytest.raises(OSError, match="Cannot write"):
            pgm_ext.save(fitted("grid_mrf"), target)
    with pytest.raises(FileNotFoundError):
        pgm_ext.load(tmp_path / "absent")


def test_foreign_files_are_refused(path):
    np.savez(path, weights=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="no header"):
        pgm_ext.load(path)
    for data in (b"", b"MARKOV 1 2 0", b"\x80\x04N."):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"model\.npz: it is not a file that pgm_ext\.save"):
            pgm_ext.load(path)


def test_a_newer_file_asks_for_an_upgrade(path):
    header = json.dumps({"format": "pgm_ext", "version": archive.VERSION + 1}).encode()
    np.savez(path, header=np.frombuffer(header, np.uint8), novelty=np.eye(2))
    with pytest.raises(ValueError, match=r"newer .* Upgrade"):
        pgm_ext.load(path)


def test_an_edited_array_fails_the_checksum(path):
    with np.load(kept_file("grid_mrf")) as members:
        np.savez(path, **members)
        assert isinstance(pgm_ext.load(path), models.GridMRF)
        np.savez(path, **dict(members, float64=members["float64"] + 1))
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        pgm_ext.load(path)


def test_a_member_of_absurd_size_is_refused(path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("header.npy", member.getvalue())
    with pytest.raises(ValueError, match="size that it declares"):
        pgm_ext.load(path)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"type": "array", "dtype": "float64", "shape": [10**9] * 3, "start": 0}, "more entries"),
        ({"type": "range", "start": 0, "stop": 10**30, "step": 1}, "longer than"),
        ({"type": "listed_array", "dtype": "<U999999", "shape": [], "items": [""] * 999}, "GiB"),
        ({"type": "collections.OrderedDict"}, "unknown type"),
        ({"type": "engine", "name": "print"}, "print"),
        ({"type": "time_zone", "value": "Nowhere/Town"}, "Nowhere/Town"),
    ],
)
def test_absurd_sizes_and_unknown_names_are_refused(value, message, path):
    contents = mutation.read_contents(kept_file("factorial_hmm"))
    contents.model["seed"] = value
    archive.write(contents, path)
    with pytest.raises(ValueError, match=message):
        pgm_ext.load(path)


def arrays_in(node, trail=""):
    """Yield each array that a model computes with, and the fields that lead to it."""
    if isinstance(node, dict) and node["type"] == "array":
        yield node, trail
    elif isinstance(node, dict):
        for key in node.keys() - {"seed", "random_state", "stated"}:
            yield from arrays_in(node[key], f"{trail}.{key}")
    elif isinstance(node, list):
        for item in node:
            yield from arrays_in(item, trail)


# Reports that nothing computes with, and arrays whose first axis may have any length.
REPORTS = (".trace_", ".sizes_", ".weights_", ".means_", ".covariances_")
ANY_LENGTH = (".labels_", ".codes", ".orders", ".classifier.hidden", ".forest.roots")


@each_kept_file
def test_wrong_shapes_and_indices_are_refused_despite_a_right_checksum(kept, path):
    contents, accepted = mutation.read_contents(kept), []

    def attempt(fault):
        archive.write(contents, path)
        with suppress(ValueError):
            pgm_ext.load(path)
            accepted.append(fault)

    for array, trail in arrays_in(contents.model):
        if trail.endswith(REPORTS):
            continue
        for axis in range(trail.endswith(ANY_LENGTH), len(array["shape"])):
            array["shape"][axis] -= 1
            attempt((trail, axis))
            array["shape"][axis] += 1
        pool, start = contents.pools[array["dtype"]], array["start"]
        right = pool[start]
        for wrong in {
            "i": [-100 if ".forest" in trail else -2, 10**6 if ".forest" in trail else 100],
            "u": [100],
            "f": [np.inf],
        }[pool.dtype.kind]:
            pool[start] = wrong
            attempt((trail, wrong))
        pool[start] = right
    assert accepted == []


@each_example
def test_damaged_bytes_are_refused_or_harmless(name, path):
    rng, data, messages = random.Random(0), kept_file(name).read_bytes(), []
    whole = state(pgm_ext.load(kept_file(name)))
    for _ in range(N_TRIALS):
        path.unlink(missing_ok=True)
        path.write_bytes(mutation.mutate_bytes(data, rng))
        try:
            assert state(pgm_ext.load(path)) == whole
        except ValueError as error:
            messages.append(str(error))
    assert {message.split(": ")[0] for message in messages} == {f"Cannot load {path}"}


@each_example
def test_wrong_values_give_a_value_error_or_a_model(name, path):
    rng, contents, outcomes = random.Random(0), mutation.read_contents(kept_file(name)), set()
    values = mutation.VALUES + mutation.HUGE_VALUES
    for _ in range(N_TRIALS):
        archive.write(mutation.mutate_contents(contents, values, rng), path)
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.add(type(pgm_ext.load(path)))
        except ValueError as error:
            outcomes.add(str(error).split(": ")[0])
    assert outcomes - {type(fitted(name))} == {f"Cannot load {path}"}
