"""The contract that every learnable model keeps."""

import copy
from collections.abc import Iterable, Mapping, Sized
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pgm_ext._utils.types import FloatArray, Kind, Seed
from pgm_ext.inference.results import Score
from pgm_ext.learning.em import Fit

Parameters = TypeVar("Parameters")

# What scikit-learn's set_output and set_fit_request leave on an estimator, and its clones keep.
_SKLEARN_SETTINGS = ("_sklearn_output_config", "_metadata_request")


class Model(BaseEstimator, Generic[Parameters]):
    """A model: options from its constructor, and parameters from `fit`.

    Every model has these members, with one meaning.

    - ``fit(data, ..., estimator=None)`` returns the model. A failed fit leaves it as it was.
    - ``score_samples(data)`` gives the log-likelihood of each row, sequence or image, and
      ``score(data)`` their mean, or for sequences their sum, as a `Score`.
    - ``sample(n, seed=None)`` repeats under the same `seed`, and otherwise draws afresh.
    - `get_params`, `set_params` and scikit-learn's `clone` work on the options.

    A subclass stores each option under its own name, ends `fit` with `adopt`, and draws from
    `generator`. Among the bases of a pgmpy graph, this class goes before pgmpy's.

    Attributes
    ----------
    parameters_
        What the model has learned, in one immutable object. Assigning another model's takes
        effect, if they suit the options. No other fitted attribute can be assigned.
    trace_
        The objective after each iteration of the last fit.
    n_iter_
        The number of those iterations.
    converged_
        Whether the fit met its test of convergence.
    """

    parameters_: Parameters
    trace_: FloatArray
    converged_: bool

    _fit_options: ClassVar[tuple[str, ...]] = ("seed",)
    """The options that only steer `fit`. The others fix the shape or meaning of the parameters."""

    @property
    def n_iter_(self) -> int:
        """The number of iterations of the last fit."""
        return len(self.trace_)

    def set_params(self, **options: object) -> Self:
        """Change options, as the constructor checks them, and return the model.

        A new value of an option on which the parameters depend, such as a number of states, makes
        the model as good as new. Any other option leaves the parameters as they are.
        """
        present = self.get_params(deep=False)
        if unknown := options.keys() - present.keys():
            known = ", ".join(present)
            raise ValueError(f"There is no option {min(unknown)!r}; the options are {known}.")
        fresh = self._rebuilt(present | options)
        checked = fresh.get_params(deep=False)
        changed = {name for name in options if not _equal(checked[name], present[name])}
        if changed <= set(self._fit_options):
            self.__dict__.update({name: checked[name] for name in changed})
        else:
            self.__dict__ = vars(fresh) | self._sklearn_settings()
        return self

    def copy(self) -> Self:
        """Return an independent model of the same class, with the same parameters."""
        return copy.deepcopy(self)

    def adopt(self, fit: Fit[Parameters], **learned: object) -> Self:
        """Take on the outcome of an estimator, with any further fitted attributes."""
        self._hold(fit.parameters)
        self.__dict__.update(trace_=fit.trace, converged_=fit.convergence.converged, **learned)
        return self

    def generator(self, seed: Seed) -> np.random.Generator:
        """Return the source of a sample: that of `seed`, or for None the model's own."""
        return self._draws if seed is None else np.random.default_rng(seed)

    @cached_property
    def _draws(self) -> np.random.Generator:
        """A file holds this generator, but a copy does not, lest workers all draw the same."""
        return np.random.default_rng()

    def _fitted(self) -> Parameters:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has no parameters yet; call fit.")
        return self.parameters_

    def _rebuilt(self, options: Mapping[str, Any]) -> Self:
        """Return an unfitted model with these options, and any structure that they leave out."""
        return type(self)(**options)

    def _check_parameters(self, parameters: object) -> Parameters:
        """Return `parameters` if this model can take them, whether assigned or loaded."""
        raise AttributeError(f"parameters_ of a {type(self).__name__} cannot be assigned.")

    def _hold(self, parameters: Parameters) -> None:
        """Take on valid parameters, and drop whatever was cached from the old ones."""
        for name in self._cached():
            del self.__dict__[name]
        self.__dict__["parameters_"] = parameters

    def _cached(self) -> list[str]:
        cls = type(self)
        return [
            name for name in vars(self) if isinstance(getattr(cls, name, None), cached_property)
        ]

    def _sklearn_settings(self) -> dict[str, object]:
        return {
            name: copy.deepcopy(vars(self)[name]) for name in vars(self).keys() & _SKLEARN_SETTINGS
        }

    def __dir__(self) -> Iterable[str]:
        # scikit-learn's own evaluates every attribute, which would build a lazy graph's factors.
        return object.__dir__(self)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "parameters_":
            self._hold(self._check_parameters(value))
        elif name.endswith("_") and not name.startswith("_"):
            raise AttributeError(f"{name} is learned by fit, and cannot be assigned.")
        elif name in vars(self) and name in self._get_param_names():
            if name not in self._fit_options and self.__sklearn_is_fitted__():
                raise AttributeError(
                    f"The parameters depend on {name}; set_params({name}=...) starts them afresh."
                )
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_draws", None)
        return state

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own demands that a constructor leave its arguments unchecked.
        twin = self._rebuilt(copy.deepcopy(self.get_params(deep=False)))
        twin.__dict__.update(self._sklearn_settings())
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "parameters_" in vars(self)


def mean_score(log_likelihoods: FloatArray, kind: Kind | None) -> Score:
    """Return the `score` that goes with the result of `score_samples`."""
    if not len(log_likelihoods):
        raise ValueError("The data have no rows to score.")
    return Score(float(np.mean(log_likelihoods)), kind)


def given_estimator(y: object, estimator: object) -> object:
    """Return what `fit` was given for an estimator, by name or in the place of scikit-learn's `y`.

    Only an array of labels counts as `y`, so that a mistaken estimator is refused, not ignored.
    """
    is_array = isinstance(y, Sized) or hasattr(y, "__array__")
    if y is None or (is_array and not isinstance(y, str | type | Mapping)):
        return estimator
    if estimator is not None:
        raise TypeError(f"{y!r} is not an array for y, and estimator is given by name as well.")
    return y


def _equal(first: object, second: object) -> bool:
    try:
        return first is second or (type(first) is type(second) and bool(first == second))
    except ValueError:  # arrays have no one truth value
        return False
