"""Values without I/O: the model, keys, changes, plans, settings and commands."""
