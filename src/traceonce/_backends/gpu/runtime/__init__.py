"""Devices, their memory and their compiled kernels. It knows nothing of graphs.

Start at `device.py`, which adds a cache of kernels and a `pool.py` of memory to a `driver.py`.
The drivers are `opencl.py` and `cuda.py`, with `nvrtc.py` and `cublas.py`, and `discovery.py` opens
them by name. `values.py` has an array on either side of the bus, which crosses it when that is
needed, and `dlpack.py` shares one with other libraries.
"""
