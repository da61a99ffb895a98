"""From a schedule to machine code."""
