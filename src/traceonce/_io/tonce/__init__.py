"""Our own file format, which docs/file-format.md specifies.

Start at `files.py`, which has `save` and `load`. A file is a zip of arrays and a JSON manifest
(`container.py`). The manifest has a table of objects (`object_writer.py`, `object_reader.py`), and
each other kind of record has a module that writes and reads it: `functions.py`, `graphs.py`,
`op_attributes.py`, `values.py` and `arrays.py`. A reader trusts nothing: see `records.py`,
`limits.py` and `trace_checker.py`. `restored.py` has the classes that `load` returns.
"""
