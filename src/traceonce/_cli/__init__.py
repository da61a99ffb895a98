"""The `traceonce` command.

Start at `main.py`, which parses the arguments and hands over to `show.py`, `run.py` or `cache.py`.
The first two find objects with `contents.py`, and describe functions with `prototypes.py`. `run.py`
reads and writes values with `formats.py`, and fits them to a function's inputs with `casting.py`.
"""

from traceonce._errors import Error


class BadInput(Error):
    """The command cannot be carried out as it was given."""
