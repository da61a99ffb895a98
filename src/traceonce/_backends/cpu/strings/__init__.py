"""Strings in native code."""
