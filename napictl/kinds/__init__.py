"""One module for each kind of setting. base.py is their contract, registry.py their list."""
