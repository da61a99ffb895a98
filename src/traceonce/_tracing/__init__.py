"""From running Python to a graph."""
