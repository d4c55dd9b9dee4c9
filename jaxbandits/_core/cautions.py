"""The kinds of warning that several layers raise."""


class ApproximationWarning(UserWarning):
    """An approximate posterior is struggling, so what was computed from it may be wrong."""


class ExperimentWarning(UserWarning):
    """The data contradict something that the analysis assumes."""
