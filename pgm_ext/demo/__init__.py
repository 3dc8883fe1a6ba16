"""Three models on real data: a survey, an economy and handwritten digits.

Run it with ``python -m pgm_ext.demo``. It saves demo.png in the current folder.
"""

from importlib.util import find_spec
from pathlib import Path

from pgm_ext import _kernels
from pgm_ext.demo import digits, economy, survey


def main() -> None:
    """Run each part, and draw them together."""
    print(f"Kernels: {_kernels.VARIANT}.")
    drawings = [survey.run(), economy.run(), digits.run()]
    if find_spec("matplotlib") is None:
        print("\nFor a picture, install matplotlib.")
        return

    from matplotlib.figure import Figure  # an optional dependency

    figure, path = Figure(figsize=(14, 7), layout="constrained"), Path("demo.png")
    cells = figure.add_gridspec(2, 2, height_ratios=[3, 2])
    for draw, cell in zip(drawings, (cells[0, 0], cells[:, 1], cells[1, 0]), strict=True):
        draw(figure.add_subfigure(cell))
    figure.savefig(path, dpi=100)
    print(f"\nSaved {path}")
