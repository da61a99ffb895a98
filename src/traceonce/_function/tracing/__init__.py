"""Runs a function's body on traced values, and makes a cache entry of what it did.

Start at `driver.py`, which takes a request, decides what in it is symbolic, and
runs the body again for as long as the front end asks. One run (`body.py`) gives the body its
`inputs.py`, finds its `side_effects.py`, and closes the graph over its `outputs.py`.
"""
