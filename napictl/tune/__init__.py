"""Experiments that compare presets under a load. They return values and draw nothing."""
