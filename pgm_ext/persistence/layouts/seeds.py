"""Random generators given as seeds, which resume where they were."""

from typing import Any

import numpy as np

from pgm_ext._utils.checks import check_choice, check_number
from pgm_ext._utils.stored import check_type
from pgm_ext.persistence.codec import Layout, attributes

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


def _seed_sequence(
    entropy: Any, spawn_key: tuple[int, ...], pool_size: int, n_children_spawned: int
) -> np.random.SeedSequence:
    check_number(pool_size, "pool_size", maximum=1024)
    return np.random.SeedSequence(
        entropy, spawn_key=spawn_key, pool_size=pool_size, n_children_spawned=n_children_spawned
    )


def _bit_generator(state: Any, seed_seq: np.random.SeedSequence | None = None) -> Any:
    check_type(state, "A generator's state", dict)
    check_choice(state["bit_generator"], "bit_generator", _BIT_GENERATORS)
    # NumPy reads its buffers at these positions without checking them.
    check_number(state["state"].get("pos", 0), "pos", minimum=0, maximum=624)
    check_number(state.get("buffer_pos", 0), "buffer_pos", minimum=0, maximum=4)
    bits = _BIT_GENERATORS[state["bit_generator"]](seed_seq)
    bits.state = state
    return bits


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


PARTS = [
    Layout(
        "seed_sequence",
        np.random.SeedSequence,
        attributes("entropy spawn_key pool_size n_children_spawned"),
        _seed_sequence,
    ),
    Layout(
        "generator",
        np.random.Generator,
        lambda generator: attributes("state seed_seq")(generator.bit_generator),
        lambda state, seed_seq: np.random.Generator(_bit_generator(state, seed_seq)),
    ),
    Layout(
        "random_state",
        np.random.RandomState,
        lambda generator: {"state": generator.get_state(legacy=False)},
        _random_state,
    ),
]
