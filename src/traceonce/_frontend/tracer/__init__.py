"""The values that a function computes with while it is traced, and the state of that trace.

Start at `tracer.py`. A `Tracer` is a mutable box around an immutable node, and arrays that share
memory share a `Storage` (`storage.py`). That is how NumPy's mutation becomes a pure graph: a write
through a view (`views.py`, `view_updates.py`) gives the storage a new node, and `writes.py` passes
it on to the arrays that may alias it at run time (`aliases.py`). `write_barriers.py` is for
copies that must not be written.

`recording.py` holds the parts of the running trace, none of which imports it: those two, and the
variables (`variables.py`), the random generators (`streams.py`), the values that Python has needed
(`partial_eval.py`), the dtypes of strings (`string_widths.py`) and `diagnostics.py`.

`nests.py` flattens containers, `protocols.py` has the base classes by which higher layers' objects
take part in tracing, and `maybe_array.py` handles a total that starts as `0` and becomes an array.
"""
