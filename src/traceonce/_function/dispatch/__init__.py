"""Decides how each call runs: by a cached trace, by a new one, inlined, or as Python.

Start at `dispatcher.py`. A call enters through a generated stub (`stub.py`), which tries the fast
path of each cached trace and hands any other call to the `Dispatcher`. That looks in `cache.py`,
which traces if it must. `eager.py` runs bodies on real values, for `run_functions_eagerly`, and
`host_copies.py` gives such a body ndarrays for its device arrays.
"""
