"""The public derivatives. They pick nodes to differentiate by, and call `_passes/autodiff`.

Start at `reverse.py`. It, `forward.py` and `jacobians.py` transform functions, whose arguments
`primals.py` marks. `tangents.py` matches the user's tangents and cotangents to those.
`checkpoint.py` marks work that reverse mode is to recompute.

`gradient_tape.py` has the two context managers, which both wrap the `Tape` of `tape.py`. A tape
differentiates only in a trace. Outside one it logs NumPy's calls, `logged_program.py` extracts
those that a target needs, and `replay.py` traces them under a new tape.
"""
