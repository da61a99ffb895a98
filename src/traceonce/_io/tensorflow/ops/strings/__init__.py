"""The converters of string ops. Most run in Python, on object arrays of bytes.

Start at `text.py`, whose helpers the other files share.
"""
