"""What converted code does with a single value, before any branch or call is involved.

Start at `constants.py`, which says when a traced value is known. `arrays.py` decides which real
arrays become traced. `union_types.py` tracks numbers of several Python types, and `formatting.py`
puts traced values into text. `members.py` looks up and converts the user's methods, and
`reading.py` guards an outer value before Python or NumPy reads it.
"""
