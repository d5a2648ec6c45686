import select
import signal

import pytest

from napictl.core.errors import Interrupted
from napictl.host import signals


def test_a_second_signal_does_not_cut_the_clean_up_short():
    cleaned = False
    with pytest.raises(Interrupted, match="SIGHUP"), signals.raised():
        try:
            signal.raise_signal(signal.SIGHUP)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned = True
    assert cleaned


def test_a_signal_that_nohup_ignores_stays_ignored():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signals.deferred() as arrived:
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert arrived.names == ["SIGTERM"]


def test_the_pipe_hears_its_own_signals_and_those_that_others_handle():
    with signals.piped(signal.SIGUSR1) as pipe, signals.deferred() as arrived:
        signal.raise_signal(signal.SIGUSR1)
        signal.raise_signal(signal.SIGTERM)
        assert select.select([pipe.fd], [], [], 0)[0]
        assert pipe.read() == [signal.SIGUSR1, signal.SIGTERM]
        assert pipe.read() == []
    assert arrived.names == ["SIGTERM"]
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL
    assert signal.set_wakeup_fd(-1) == -1
