"""Random loop nests, run plain and decorated at several sizes, on one thread and on two.

`nests` writes a program from the tables in `grammar`. `differential` runs it both ways, under a
schedule from `threads` that shares out the smallest loops. `reduction` shrinks one that differs.
"""
