"""Reading and writing: our own files, TensorFlow's SavedModels, and pickles.

Start at `loading.py`, which sends a file to `tonce` and a folder to `tensorflow`. `pickles` keeps
the paths of our private modules out of pickles.
"""
