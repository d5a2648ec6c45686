"""Tune the Linux network receive path. The command line is public; these modules are not."""

__version__ = "0.2.0"
