"""Converts a TensorFlow graph by interpreting it under a trace.

Start at `interpreter.py`, which calls the converter that `registry.py` has for each op. An edge
holds an array (`arrays.py` has helpers for those), a shape (`values.py`), a tensor list
(`tensor_list.py`) or a resource (`resources.py`). `host_calls.py` stages the ops that stay in
Python. `unsupported.py` and `errors.py` explain why a function cannot run.
"""
