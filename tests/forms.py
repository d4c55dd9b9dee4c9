"""Random models of the forms that the library proves, each of which must get its engine.

As in `grammar`, a shape's numbers are hyperparameters. `python tests/forms.py SHAPES CASES [FIRST]` runs a sweep.
"""

import grammar
import numpy as np
from conjugate_forms import Cells, Gaussians, Shares
from coupled_forms import PooledCounts, PooledScores, Regression

FORMS = (Cells, Gaussians, Shares, Cells, Gaussians, PooledCounts, Regression, PooledScores, PooledCounts, Regression)


def draw(number):
    """The last digit picks the form."""
    return FORMS[number % len(FORMS)].draw(np.random.default_rng([2, number]))


if __name__ == "__main__":
    grammar.main(draw)
