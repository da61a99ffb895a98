"""Reading and writing: our own files, TensorFlow's SavedModels, and pickles.

Start at `loading.py`, which sends a file to `tonce` and a folder to `tensorflow`. `pickles.py`
keeps private paths out of pickles, by the stable names that `pickle_names.py` lists, and
`pickled_graphs.py` pickles a graph in the saved format.
"""
