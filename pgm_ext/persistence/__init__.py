"""Saving and loading models, in one versioned file of arrays and JSON."""

import os
from typing import Any

import numpy as np

from pgm_ext.persistence import archive
from pgm_ext.persistence.codec import Codec
from pgm_ext.persistence.layouts import LAYOUTS, MODELS
from pgm_ext.readwrite.tokens import PathLike

__all__ = ["load", "save"]

_CODEC = Codec(LAYOUTS)
_MODEL_CLASSES = {layout.cls for layout in MODELS}


def save(model: object, path: PathLike) -> None:
    """Write a model, fitted or not, to exactly `path`, which is replaced whole or not at all.

    The file is an ``.npz`` archive with no pickle in it, and later releases will read it.

    Parameters
    ----------
    model
        A model, clusterer, structure learner or tracker, or a discrete network of pgmpy.
    path
        The file, to which no suffix is added.

    Raises
    ------
    TypeError
        If the model, or a name or option in it, is of a type that the format does not hold.
    ValueError
        If the model has been edited into a state that `load` would refuse.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from pgm_ext.models import GridMRF
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(GridMRF(np.zeros((4, 5, 2)), 0.5), pathlib.Path(folder, "grid.npz"))
    ...     load(pathlib.Path(folder, "grid.npz"))
    <GridMRF of 4×5 pixels with 2 states>
    """
    if type(model) not in _MODEL_CLASSES:
        known = ", ".join(sorted(cls.__name__ for cls in _MODEL_CLASSES))
        raise TypeError(
            f"Cannot save a {type(model).__name__}. save(model, path) takes these classes, and "
            f"not their subclasses: {known}."
        )
    contents = _CODEC.encode(model)
    try:
        _rebuild(contents)  # so that a good file is never replaced by one that will not load
    except archive.FAULTS as error:
        raise ValueError(f"Cannot save this {type(model).__name__}: {error}") from error
    archive.write(contents, path)


def load(path: PathLike) -> Any:
    """Return the model that `save` wrote. Nothing that the file names is imported or run.

    Parameters
    ----------
    path
        The file.

    Raises
    ------
    ValueError
        If the file is not a saved model, is damaged, or is in a newer format.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            return _rebuild(archive.read(file))
        except archive.UnreadableError as error:
            raise ValueError(f"Cannot load {path}: {error}") from None
        except archive.FAULTS as error:
            raise ValueError(f"Cannot load {path}: it is damaged. {error}") from error


def _rebuild(contents: archive.Contents) -> object:
    with np.errstate(all="ignore"):
        model = _CODEC.decode(contents)
    if type(model) not in _MODEL_CLASSES:
        raise ValueError(f"It holds a {type(model).__name__}, which is not a model.")
    return model
