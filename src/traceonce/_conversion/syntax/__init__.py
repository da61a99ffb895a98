"""From a code object to one that calls the hooks. Nothing here knows of traced values."""
