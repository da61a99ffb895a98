"""The posteriors, and how to read them from a clone of posteriordb."""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

VARIABLE = "TRACEONCE_POSTERIORDB"


class Posterior(NamedTuple):
    source: str
    """Its name in posteriordb."""
    model: str
    """Its name in the `MODELS` of each sampler."""
    prepare: Callable[..., dict] | None = None
    """Makes further data, such as a design matrix, which every sampler gets."""


def _design(y, *predictors):
    X = np.column_stack([np.ones(len(y)), *predictors])
    return {"X": X, "D": X.shape[1], "y": y.astype(float)}


def _kidiq_interaction(kid_score, mom_hs, mom_iq, **_):
    return _design(kid_score, mom_hs, mom_iq, mom_hs * mom_iq)


def _kidiq_work(kid_score, mom_work, **_):
    return _design(kid_score, *(mom_work == level for level in (2, 3, 4)))


def _earnings(earn, height, **_):
    return _design(earn, height)


def _earnings_interaction(earn, height, male, **_):
    return _design(np.log(earn), height, male, height * male)


def _earnings_log(earn, height, male, **_):
    return _design(np.log(earn), np.log(height), male)


def _mesquite(weight, diam1, diam2, canopy_height, total_height, density, group, **_):
    return _design(weight, diam1, diam2, canopy_height, total_height, density, group)


def _mesquite_log(weight, diam1, diam2, canopy_height, total_height, group, **_):
    area = diam1 * diam2
    logs = np.log([area * canopy_height, area, diam1 / diam2, total_height])
    return _design(np.log(weight), *logs, group)


def _election(partyid7, real_ideo, race_adj, age_discrete, educ1, gender, income, **_):
    ages = (age_discrete == level for level in (2, 3, 4))
    return _design(partyid7, real_ideo, race_adj, *ages, educ1, gender, income)


REGRESSIONS = {
    "kidiq": Posterior("kidiq-kidscore_momiq", "kidiq"),
    "kidiq_interaction": Posterior("kidiq-kidscore_interaction", "scores", _kidiq_interaction),
    "kidiq_work": Posterior("kidiq_with_mom_work-kidscore_mom_work", "regression", _kidiq_work),
    "earnings": Posterior("earnings-earn_height", "regression", _earnings),
    "earnings_log": Posterior("earnings-logearn_logheight_male", "regression", _earnings_log),
    "earnings_interaction": Posterior(
        "earnings-logearn_interaction", "regression", _earnings_interaction
    ),
    "mesquite": Posterior("mesquite-mesquite", "regression", _mesquite),
    "mesquite_log": Posterior("mesquite-logmesquite_logvash", "regression", _mesquite_log),
    "election": Posterior("nes2000-nes", "regression", _election),
    "blr_correlated": Posterior("sblrc-blr", "blr"),
    "blr_independent": Posterior("sblri-blr", "blr"),
    "kilpisjarvi": Posterior("kilpisjarvi_mod-kilpisjarvi", "kilpisjarvi"),
    "diamonds": Posterior("diamonds-diamonds", "diamonds"),
    "ar5": Posterior("arK-arK", "ar5"),
}
"""Nearly normal and correlated, so a dense mass matrix gains most on these."""
OTHERS = {
    "eight_schools": Posterior("eight_schools-eight_schools_noncentered", "eight_schools"),
    "radon": Posterior("radon_mn-radon_variable_intercept_slope_noncentered", "radon"),
    "irt_2pl": Posterior("irt_2pl-irt_2pl", "irt_2pl"),
    "arma11": Posterior("arma-arma11", "arma11"),
    "garch": Posterior("garch-garch11", "garch"),
    "mixture": Posterior("low_dim_gauss_mix-low_dim_gauss_mix", "mixture"),
    "hmm": Posterior("hmm_example-hmm_example", "hmm"),
    "hmm_exponential": Posterior("bball_drive_event_0-hmm_drive_0", "hmm_exponential"),
    "hmm_normal": Posterior("bball_drive_event_1-hmm_drive_1", "hmm_normal"),
    "gp_regression": Posterior("gp_pois_regr-gp_regr", "gp_regression"),
    "gp_poisson": Posterior("gp_pois_regr-gp_pois_regr", "gp_poisson"),
    "lotka_volterra": Posterior("hudson_lynx_hare-lotka_volterra", "lotka_volterra"),
    "one_compartment": Posterior("one_comp_mm_elim_abs-one_comp_mm_elim_abs", "one_compartment"),
}
POSTERIORS = REGRESSIONS | OTHERS
LOOP_PORTS = {
    "garch_loops": Posterior("garch-garch11", "garch_loops"),
    "mixture_loops": Posterior("low_dim_gauss_mix-low_dim_gauss_mix", "mixture_loops"),
    "hmm_loops": Posterior("hmm_example-hmm_example", "hmm_loops"),
    "dogs_loops": Posterior("dogs-dogs", "dogs_loops"),
    "bones_loops": Posterior("bones_data-bones_model", "bones_loops"),
}
"""Written one number at a time, to be compared with posteriordb's own programs."""
ALL = POSTERIORS | LOOP_PORTS


def _path(*parts):
    root = Path(os.environ[VARIABLE])
    inner = root / "posterior_database"
    return (inner if inner.is_dir() else root).joinpath(*parts)


def is_available():
    return VARIABLE in os.environ and _path("posteriors").is_dir()


def _unzipped(folder, name):
    with zipfile.ZipFile(_path(folder, f"{name}.json.zip")) as archive:
        return json.loads(archive.read(f"{name}.json"))


def _entry(name):
    return json.loads(_path("posteriors", f"{ALL[name].source}.json").read_text())


def data(name):
    found = _unzipped("data/data", _entry(name)["data_name"])
    arrays = {key: np.array(x) if isinstance(x, list) else x for key, x in found.items()}
    return arrays | ALL[name].prepare(**arrays) if ALL[name].prepare else arrays


def stan_program(name):
    return _path("models/stan", f"{_entry(name)['model_name']}.stan").read_text()


def has_reference(name):
    return _entry(name)["reference_posterior_name"] is not None


def reference_draws(name):
    """Arrays of (chains, draws) by labels such as `beta[1]`, or None if posteriordb has none."""
    if not has_reference(name):
        return None
    chains = _unzipped("reference_posteriors/draws/draws", _entry(name)["reference_posterior_name"])
    return {label: np.array([chain[label] for chain in chains]) for label in chains[0]}
