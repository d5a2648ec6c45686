"""The kinds of setting of devices, queues and NAPIs, one module each. base.py is the contract."""
