"""Arrays that outlive a call: variables, the modules that hold them, and watched arrays.

Start at `variable.py`. A variable gets NumPy's interface from `array_box.py`, and threads share
it through `transactions.py`. `module.py` lists its variables with `module_contents.py`, and saves
them with `weights.py`. Outside a trace, a tape sees NumPy's calls through `watched_array.py`, which
notes them in `call_log.py`. `device_array.py` is an array on a GPU, and `device_storage.py` holds
its elements, and those of a variable that a GPU has used.
"""
