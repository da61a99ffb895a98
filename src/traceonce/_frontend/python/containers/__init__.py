"""Proxies: objects that take the place of a list, a range or None that differs from run to run.

Start at `lists.py`, which keeps a list of traced length as one array for each leaf of its items.
`columns.py` lays those arrays out, and `entries.py` indexes them. `sequences.py` gives a loop its
count and items, and `optionals.py` covers None, unbound variables and choices among constants.
Staging copies containers, so `copies.py` watches for code that could tell. Only converted code
understands a proxy, so `proxies.py` replaces each before other code sees it.
"""
