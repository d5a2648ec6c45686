"""Runs tests on real kernels in QEMU guests: see docs/lab.md."""
