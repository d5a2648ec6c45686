"""The comparison of presets that docs/performance.md reports."""
