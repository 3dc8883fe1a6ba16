from typing import final

import numpy as np
from numpy.typing import NDArray

from pgm_ext._utils.types import FloatArray, IntArray

def softmax(logs: FloatArray) -> FloatArray: ...
def lift(
    log_table: FloatArray, log_support: FloatArray, out: FloatArray, maximise: bool = ...
) -> None: ...
def lower(
    log_table: FloatArray,
    log_support: FloatArray,
    lifted: FloatArray,
    parents: FloatArray,
    beliefs: FloatArray,
    counts: FloatArray | None = ...,
) -> None: ...
def average(log_table: FloatArray, beliefs: FloatArray, out: FloatArray) -> None: ...
def update_beliefs(
    log_table: FloatArray,
    log_support: FloatArray,
    parents: FloatArray,
    beliefs: FloatArray,
    beta: float,
    damping: float,
) -> float: ...
def send(
    candidates: NDArray[np.int32], choices: FloatArray, values: FloatArray, above: FloatArray
) -> None: ...
def choose(
    candidates: NDArray[np.int32],
    log_prior: FloatArray | None,
    lifted: FloatArray,
    above: FloatArray,
    choices: FloatArray,
    parents: FloatArray | None,
    beta: float = ...,
    damping: float = ...,
    support: FloatArray | None = ...,
) -> float: ...
def expectation(weights: FloatArray, logs: FloatArray, entropy: bool = ...) -> float: ...
def draw(
    candidates: NDArray[np.int32],
    log_prior: FloatArray,
    log_table: FloatArray,
    log_support: FloatArray,
    lifted: FloatArray,
    above: IntArray,
    choices: IntArray,
    states: IntArray,
    key: int,
    maximise: bool = ...,
    choice_sums: FloatArray | None = ...,
    state_sums: FloatArray | None = ...,
) -> None: ...
def send_chosen(
    candidates: NDArray[np.int32], choices: IntArray, lifted: FloatArray, above: FloatArray
) -> float: ...
def count_chosen(
    candidates: NDArray[np.int32],
    above: IntArray,
    choices: IntArray,
    states: IntArray,
    counts: FloatArray,
    choice_counts: FloatArray,
    state_counts: FloatArray,
) -> None: ...
def multiply_into(
    candidates: NDArray[np.int32], messages: FloatArray, above: FloatArray
) -> None: ...

@final
class Messages:
    def __init__(
        self,
        ring: int,
        candidates: NDArray[np.int32],
        prior: FloatArray,
        table: FloatArray,
        support: FloatArray,
        above: FloatArray,
        messages: FloatArray,
    ) -> None: ...
    def up(self, support_above: FloatArray, damping: float) -> float: ...
    def down(
        self,
        beliefs: FloatArray,
        choices: FloatArray | None = ...,
        counts: FloatArray | None = ...,
        terms: FloatArray | None = ...,
    ) -> None: ...
