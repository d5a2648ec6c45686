"""The only code that touches netlink, procfs, sysfs, processes and services."""
