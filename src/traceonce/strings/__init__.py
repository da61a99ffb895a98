"""Functions of byte strings, with TensorFlow's names and meanings. All run natively.

Each takes bytes, a str, a list of those, or an array of them. A str counts as its UTF-8 bytes.
"""

from traceonce.strings._functions import decode_raw, length, substr, to_hash_bucket_fast

__all__ = ["decode_raw", "length", "substr", "to_hash_bucket_fast"]
