"""Python's expressions and assignments, any of which may call the user's special methods.

Start at `loads.py` and `assignments.py`, for variables. `attributes.py`, `subscripts.py`,
`operators.py`, `comparisons.py`, `comprehensions.py` and `context_managers.py` each follow a part
of Python's data model. `builtin_functions.py` and `introspection.py` fill the table of rules for
the builtins, which `calls` consults.
"""
