"""The `traceonce` command."""

from traceonce._errors import Error


class BadInput(Error):
    """The command cannot be carried out as it was given."""
