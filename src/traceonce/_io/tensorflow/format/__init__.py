"""Parses the files of a SavedModel. Nothing here traces or runs an op.

Start at `folder.py`, which opens the files, and `schema.py`, which declares their protobuf
messages. Those decode to arrays (`tensors.py`), nests of specs (`specs.py`) and graphs
(`graphs.py`). `functionalize.py` turns TensorFlow 1's control flow into If and While, and
`checkpoint.py` reads the weights.
"""
