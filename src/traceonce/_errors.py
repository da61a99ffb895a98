"""The package's own errors and warnings."""


class Error(Exception):
    """The base of every error that traceonce defines."""


class TraceError(Error, TypeError):
    """The traced code does something whose meaning a compiled function cannot keep."""


class Unsupported(TraceError):
    """The front end does not understand something, so Python has to run it.

    It is internal: where Python may not take over, the caller gets a plain `TraceError`.
    """


class NeedsValue(Unsupported):
    """Python needs the value of a tracer. A trace that is specialized on its inputs may have it."""


class Raised(Unsupported):
    """The body raised while it was traced, which it might not on real values. See `__cause__`."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument is not one that the function takes."""


class CheckError(Error, AssertionError, ValueError):
    """A condition given to `to.check` was false when the function ran."""


class GraphError(Error):
    """A graph breaks a type rule. It comes from a damaged file, or from a fault in traceonce."""


class DeviceError(Error, RuntimeError):
    """A device is missing, or cannot do what was asked of it."""


class SaveError(Error, ValueError):
    """An object cannot be saved."""


class LoadError(Error, ValueError):
    """A file cannot be loaded."""


class RetracingWarning(UserWarning):
    """A function is traced so often that tracing may cost more than it saves."""


class FallbackWarning(UserWarning):
    """Part of a function cannot be compiled, and runs as Python."""
