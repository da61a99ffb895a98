"""A call's arguments: flattened into leaves, converted, and matched against patterns.

Start at `calls.py`, whose `MatchedCall` flattens the arguments and passes each leaf to the one
matcher, in `matching.py`. That serves real and traced values, signatures and cached traces, and
writes the tests of the generated fast path too. `patterns.py` gives the pattern of a leaf, and
widens it once a size has changed. `leaves.py` converts a leaf, and `data_lists.py` decides which
lists are one leaf. `signatures.py` describes the Python function and its `input_signature`.
"""
