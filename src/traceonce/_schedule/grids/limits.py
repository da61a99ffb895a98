"""What is assumed of every device."""

GROUP_SIZE = 256
"""The threads in every work group."""
ENOUGH_THREADS = 1 << 18
"""About as many as a large card runs at once."""
ENOUGH_GROUPS = ENOUGH_THREADS // GROUP_SIZE
SHARED_WORDS = 12
"""Each thread can put so many words in the 32 KiB that OpenCL promises a work group."""
MOST_PARAMETERS = 128
"""OpenCL promises no more."""
