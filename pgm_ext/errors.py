"""The package's exceptions and warnings."""


class ImpossibleEvidenceError(ValueError):
    """The evidence has probability zero under the model."""

    def __init__(self, message: str = "The evidence has probability zero under the model.") -> None:
        super().__init__(message)


class TooLargeError(ValueError):
    """A request needs more memory or work than its limit allows. The message gives the size."""


class ApproximationWarning(UserWarning):
    """A method that is exact where it can be had to approximate."""
