"""`tune`: experiments that compare presets under a load. Start at `run.py`."""
