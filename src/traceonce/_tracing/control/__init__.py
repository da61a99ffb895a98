"""Stages Python functions over tracers as the bodies of branches, loops and maps."""
