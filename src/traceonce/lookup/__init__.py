"""Tables from integers or strings to values. Looking up is native, and can be mapped.

`_tables.py` has the public class, and `_index.py` the search.
"""

from traceonce.lookup._tables import KeyValueTensorInitializer, StaticHashTable

__all__ = ["KeyValueTensorInitializer", "StaticHashTable"]
