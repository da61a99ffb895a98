"""Automatic differentiation. Ops have only forward rules, and reverse mode transposes those.

Start at `jvp.py` for forward mode. For reverse mode, `vjp.py` linearises and `transpose.py`
transposes the linear part. `jvp_control.py` and `transpose_control.py` do the same for branches and
loops, whose bodies they hand back to the pass. `activity.py` finds which values have tangents,
`residuals.py` chooses what a loop saves for its backward pass, `effects.py` keeps effects from
running twice, and `custom.py` applies the user's rules. `laplacian.py` is forward mode with a
richer tangent. `implicit.py` differentiates roots.

In a transpose, `masks.py` tracks the elements that a result does not use, and
`sparse_cotangents.py` the cotangents of small parts. `callback_replay.py` records callbacks for the
backward pass. On a finished program, `residual_stacks.py` finds loops that would store too much,
and `checkpointing.py` rewrites them. `rematerialization.py` marks the work of a `to.checkpoint`.
"""
