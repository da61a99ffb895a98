"""The rules for SciPy's solvers, which take the user's functions, loop, or need derivatives.

They are written on the front end and the transforms, so they cannot be in `_scipy`. Each folder is
named after a subpackage of SciPy, and is imported only once the user has imported that.
"""
