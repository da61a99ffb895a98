"""The kernels of the ops that do not fuse. `table.py` lists them."""
