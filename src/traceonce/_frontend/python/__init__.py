"""Python's own semantics, for converted code that runs on traced values.

`syntax` rewrites a function so that it calls the names in `hooks.py`. Start there, and follow one:
`loads.py`, `attributes.py`, `subscripts.py` and `assignments.py` read and write, `operators.py`
and `comparing.py` compute, and `statements` has branches, loops and handlers. `calls.py` gives each
callee one of three treatments. It has a rule (`python_builtins.py`, `introspection.py`,
`container_methods.py`, `random_calls.py`, `output.py`), is converted in turn, or is opaque
(`opaque_calls.py`, `purity.py`). `containers` has what stands for a list or an optional value that
differs from run to run. The rest of the library comes in through `entry.py`.
"""
