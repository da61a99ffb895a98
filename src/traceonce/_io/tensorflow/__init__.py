"""Reads TensorFlow SavedModels, without TensorFlow.

Start at `loading.py`. `format` parses the folder, and `tf2_model.py` or `tf1_model.py` builds
modules, variables and functions from that. A function (`functions.py`) is converted at its first
call: `conversion` walks its graph under a trace, and calls the NumPy code that `ops` has for each
op. The string ops that stay in Python are called back through `hosted.py`.
"""
