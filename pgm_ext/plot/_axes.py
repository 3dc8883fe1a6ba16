"""What every picture shares."""

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("pgm_ext.plot needs matplotlib; install the extra pgm-ext[plot].") from error


def axes_or_new(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    return ax or plt.subplots(layout="constrained", figsize=figsize)[1]


def literal(name: object) -> str:
    """Return a user's name as a label that matplotlib will not read as mathematics."""
    return str(name).replace("$", r"\$")
