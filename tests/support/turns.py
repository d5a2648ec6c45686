"""A checkout's tests and guests share the machine, except with an exclusive one."""

import fcntl
from contextlib import contextmanager


@contextmanager
def turn(exclusive):
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield
        fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may still have the file open
