"""Random Python modules, run plain and decorated, with all their state compared after each call.

`scripts` writes a module from the rules in `grammar.txt`. `differential` runs it both ways and
compares the `snapshots`. `reduction` shrinks one that differs. `processes` does all that through
the disk cache.
"""
