"""Posteriors from posteriordb, each written for three samplers.

`catalogue.py` lists them and reads their data. A `with_` file has one sampler's models, and a
function `sampler(name, data)`, which compiles one and gives a function from a seed to its draws.
`accuracy.py` checks those, `workers.py` times them, and `__main__.py` prints the table.
"""
