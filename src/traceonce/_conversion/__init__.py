"""Makes Python's own statements, builtins and containers work on traced values.

`syntax` rewrites a function so that it calls `hooks`, which the other modules implement.
"""
