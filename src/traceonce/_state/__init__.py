"""Arrays that outlive a call: variables, the modules that hold them, and watched arrays."""
