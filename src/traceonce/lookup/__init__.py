"""Tables from integers or strings to values. Looking up is native, and can be mapped."""

from traceonce.lookup._tables import KeyValueTensorInitializer, StaticHashTable

__all__ = ["KeyValueTensorInitializer", "StaticHashTable"]
