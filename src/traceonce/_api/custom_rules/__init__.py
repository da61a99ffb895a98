"""Rules that users supply: the derivative of a function, or all the rules of a new op.

Start at `decorators.py`, which has the calling conventions of `custom_gradient` and `custom_jvp`.
Both rely on `rule_tracing.py` to trace the rule into a `Custom` node. `primitive.py` and
`root.py` stand alone.
"""
