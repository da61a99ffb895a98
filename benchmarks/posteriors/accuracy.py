"""Whether a run agrees with the reference draws."""

import numpy as np
from scipy.special import ndtri

from traceonce.prob._mcmc.diagnostics import ess_bulk, r_hat

_MEAN_TOLERANCE, _SPREAD_TOLERANCE, _WORST_R_HAT = 0.15, 0.12, 1.05
_STANDARD_ERRORS = 4


def labelled(draws):
    """Arrays of (chains, draws) by Stan's labels, such as `beta[1]`, which count from 1."""
    return {
        f"{name}[{','.join(str(i + 1) for i in at)}]" if at else name: np.asarray(x)[..., *at]
        for name, x in draws.items()
        for at in np.ndindex(x.shape[2:])
    }


def _columns(draws, labels):
    return np.stack([draws[label] for label in labels], axis=-1)


def effective_draws(draws, reference):
    """The least bulk effective sample size of anything that has reference draws."""
    return ess_bulk(_columns(draws, reference)).min()


def is_right(draws, reference):
    """Whether the chains mix, and every mean and standard deviation is close to the reference's.

    They are taken on a scale where the reference is standard normal, since with heavy tails they
    would not settle. A run with few effective draws is allowed its Monte Carlo error.
    """
    found, expected = _columns(draws, reference), _columns(reference, reference)
    scores = np.stack([_normal_scores(draws[x], reference[x]) for x in reference], axis=-1)
    noise = _STANDARD_ERRORS * np.sqrt(1 / ess_bulk(found) + 1 / ess_bulk(expected))
    return bool(
        np.all(r_hat(found) < _WORST_R_HAT)
        and np.all(abs(scores.mean((0, 1))) < np.maximum(_MEAN_TOLERANCE, noise))
        and np.all(abs(scores.std((0, 1)) - 1) < np.maximum(_SPREAD_TOLERANCE, noise / np.sqrt(2)))
    )


def _normal_scores(x, reference):
    ranks = np.searchsorted(np.sort(reference, axis=None), x)
    return ndtri((ranks + 0.5) / (reference.size + 1))
