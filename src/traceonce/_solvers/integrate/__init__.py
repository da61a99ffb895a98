"""`solve_ivp`, `odeint` and `quad`.

Start at `ivp.py`, which has the rules for ODEs. The user's functions are traced once, as a graph
(`systems.py`, `functions.py`), and all the rest builds nodes. `stepping.py` is the adaptive loop,
around a method from `runge_kutta.py` or `rosenbrock.py`. `outputs.py` records what the caller asked
for, with `events.py`, and `results.py` presents it. `quad.py` is the rule for `quadrature.py`.

The loops are built from nodes (`../graphs.py`), and not written in NumPy, because a derivative
builds them again with no front end at hand, as for a loaded function.

No derivative looks into these loops. Results pass through the ops of `_ir/ops/integrals.py`, whose
rules are in `sensitivity.py` and `quad.py`. The first has `variational.py` for small problems, and
both ways take their steps from `probing.py`. Where the function jumps, `jumps.py` adds a term at
the places that `../switches.py` finds.
"""

from traceonce._solvers.integrate import ivp, quad  # noqa: F401
