"""Finds the chains that have not reached the bulk of the posterior, and says what to do."""

from __future__ import annotations

import numpy as np

from traceonce.prob._mcmc.chains import Samples, Settings

_DRAWS_FOR_SPREAD = 200
_MIN_ACCEPTANCE, _MIN_SPREAD = 0.02, 1e-3
"""The second is a fraction of the best chain's spread, in any one coordinate."""
_GAP = 5.0
"""A difference of log densities, or of log masses, that chance does not explain."""
_DRAWS_TO_JUDGE, _MOST_NAMED = 20, 4


def stuck_note(samples: Samples, settings: Settings) -> str | None:
    """Which chains hardly move, are still climbing, or stay far below another."""
    lp, is_tuned = samples.statistics["lp"], settings.adapt and settings.warmup > 0
    chains, count = lp.shape
    if count < _DRAWS_TO_JUDGE:
        return None
    is_frozen = samples.statistics["acceptance_rate"].mean(1) < _MIN_ACCEPTANCE
    # In a funnel the level wanders by about 1 for each parameter.
    rises = lp[:, -count // 4 :].min(1) - lp[:, : count // 4].max(1)
    is_climbing = rises > _GAP + samples.positions.shape[2]
    if (is_lost := is_frozen | is_climbing).all():
        state = "hardly moved" if is_frozen.all() else "has not reached the posterior's bulk"
        untuned = "Lower step_size, or allow a warm-up" if is_frozen.all() else "Allow a warm-up"
        advice = "Lengthen the warm-up" if is_tuned else untuned
        return f"Every chain is stuck, and {state}. {advice}."
    with np.errstate(all="ignore"):
        spreads = samples.positions[:, :: max(count // _DRAWS_FOR_SPREAD, 1)].std(1)
        # Height alone would favour a narrow mode over a wide one that holds as much.
        log_masses = lp.mean(1) + np.log(spreads).sum(1)
    log_masses[is_lost] = -np.inf
    heaviest, levels = log_masses.argmax(), np.where(is_lost, -np.inf, np.median(lp, 1))
    is_light, highest = (log_masses < log_masses[heaviest] - _GAP) & is_tuned, levels.argmax()
    is_frozen |= is_light & ~is_lost & (spreads < _MIN_SPREAD * spreads[heaviest]).any(1)
    is_low = (lp.max(1) < lp[highest].min() - _GAP) & (log_masses < log_masses[highest] - _GAP)
    causes = {}
    for at in range(chains):
        if is_frozen[at]:
            causes[at] = "and hardly moved"
        elif is_climbing[at]:
            causes[at] = "and its log density is still rising"
        elif is_low[at] and is_tuned:
            causes[at] = f"{levels[highest] - levels[at]:.3g} below chain {highest} in log density"
    if not causes:
        return None
    named = [f"Chain {at} is stuck, {cause}." for at, cause in causes.items()]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"Others that are stuck: {len(named) - _MOST_NAMED}."]
    stride = count // chains  # Starts that are apart leave R-hat something to test.
    rows = f"{-chains * stride}::{stride}" if stride else "-1"
    return (
        f"{' '.join(named)} So the estimates are wrong. Unless several modes matter, sample again "
        f"from draws of chain {heaviest}, which will hide any others: for a model, "
        f"initial_state={{name: x[{heaviest}, {rows}] for name, x in fit.draws.items()}}."
    )
