"""Devices, their memory and their compiled kernels. It knows nothing of graphs.

Start at `device.py`, which adds a cache of kernels and a `pool.py` of memory to a `driver.py`. There
are two drivers, `cuda.py` and `opencl.py`, and `discovery.py` opens them by name. A `Value`
(`values.py`) is an array on either side of the bus, which crosses it when that is needed.
"""
