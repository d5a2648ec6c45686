"""Runs tests on real kernels in QEMU guests: see docs/dev/lab.md."""
