"""The distributions.

Start at `base.py`: its public methods check and stage the few formulas that each family supplies.
`overrides.py` makes those formulas for a subclass of the user's, and `scipy_family.py` takes them
from the rules of `scipy.stats`. `supports.py` has the sets on which distributions live,
`inversion.py` their quantiles and `divergences.py` what concerns pairs. The rest are the families.
"""
