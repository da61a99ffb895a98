"""The distributions.

Start at `base.py`: its public methods check and stage the few formulas that each family supplies.
`supports.py` has the sets on which they live. The other files are the families.
"""
