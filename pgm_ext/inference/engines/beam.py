"""The beam search engine."""

from dataclasses import dataclass

from pgm_ext._utils.checks import check_count
from pgm_ext.inference.engines.base import Engine


@dataclass(eq=False, repr=False, kw_only=True)
class BeamSearch(Engine):
    """Forward-backward on coupled chains, over only the likeliest joint states of each step.

    Paths are dropped and none is reweighted, so `log_partition` is a lower bound, and marginals
    are exact for the paths that remain. It suits chains that seldom switch and an output with
    little noise, where mean field sticks in poor optima. With N states in all chains together, T
    steps of D outputs take O(T · width · N · D) time.

    With Bₜ the `width` joint states kept at step t, the forward pass is

        αₜ(s) = p(yₜ | s) Σ_{s' ∈ Bₜ₋₁} p(s | s') αₜ₋₁(s'),    for s ∈ Bₜ

    Parameters
    ----------
    model
        The coupled chains of `FactorialHMM.given`.
    width
        The joint states to keep at each step. A beam that holds them all is exact.
    seed, n_jobs
        The source of any randomness, and the number of workers, as in `Engine`.

    References
    ----------
    Lowerre (1976), "The HARPY speech recognition system".

    Examples
    --------
    >>> from pgm_ext.inference import BeamSearch
    >>> from pgm_ext.models import FactorialHMM
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM.from_parameters([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 5]], 0.01)
    >>> engine = BeamSearch(model.given([0.1, 0.9, 6.1]), width=2)
    >>> engine.decode().tolist()
    [[0, 0], [1, 0], [1, 1]]
    """

    width: int = 1000

    def check_options(self) -> None:
        """Refuse invalid options."""
        super().check_options()
        check_count(self.width, "width")
