"""When the daemon looks, and when it holds back. The clock is an argument."""

import pytest

from napictl.core.changes import Address, Change, Place
from napictl.core.errors import Failure
from napictl.daemon.backoff import Overwrites, Retries
from napictl.daemon.schedule import Schedule

BUDGET = "busy-poll-budget"


def after_a_round(length=0.0):
    schedule = Schedule(interval_s=8)
    assert schedule.due() <= 0
    schedule.begin(100 - length)
    schedule.end(100)
    return schedule


def test_an_event_is_followed_up_and_then_the_interval_returns():
    schedule, rounds = after_a_round(), []
    schedule.follow(101)
    for _ in range(7):
        rounds.append(now := schedule.due())
        schedule.begin(now)
        schedule.end(now)
    assert rounds == pytest.approx([101.02, 101.25, 101.7, 102.5, 104, 112, 120])


def test_a_storm_of_events_never_puts_the_round_off():
    schedule = after_a_round()
    for step in range(1000):
        schedule.follow(101 + step / 100)
    assert schedule.due() == pytest.approx(101.02)


def test_what_is_asked_for_during_a_round_gets_another():
    schedule = after_a_round()
    schedule.at(101)
    schedule.begin(101)
    schedule.at(101.5)
    schedule.end(102)
    assert schedule.due() == 103


@pytest.mark.parametrize(
    ("length", "urgent", "due"), [(0.5, True, 100.5), (0.5, False, 105), (2, False, 108)]
)
def test_a_long_round_earns_a_rest_of_at_most_the_interval(length, urgent, due):
    schedule = after_a_round(length)
    schedule.at(100, urgent)
    assert schedule.due() == due


def program(budget):
    return {("unit:a.service", BUDGET): [Place(Address(pid=1, started=1, fd=3), (), budget)]}


def repair_of(fd):
    return Change(
        "unit:a.service", "a.service", BUDGET, "", Address(pid=1, started=1, fd=fd), 8, 64
    )


def withholds(overwrites, now, held=64, fd=3):
    overwrites.expire(now)
    return bool(overwrites.judge([repair_of(fd)], program(held), now).withheld)


def test_the_fifth_overwrite_starts_a_pause_that_doubles_up_to_an_hour():
    overwrites = Overwrites()
    assert [withholds(overwrites, now) for now in (0, 20, 40, 60, 80)] == [False] * 4 + [True]
    start = 80
    for pause in (60, 120, 240, 480, 960, 1920, 3600, 3600):
        assert withholds(overwrites, start + pause - 1, held=8)
        assert not withholds(overwrites, start + pause, held=8)
        start += pause + 10
        assert withholds(overwrites, start)


def test_a_rival_that_has_stopped_is_forgotten():
    overwrites = Overwrites()
    assert [withholds(overwrites, now) for now in range(5)][-1]
    assert not withholds(overwrites, 4 + 60 + 181)


def test_rare_overwrites_new_places_and_new_wishes_never_add_up():
    rare, new_place, new_wish = Overwrites(), Overwrites(), Overwrites()
    for count in range(20):
        assert not withholds(rare, count * 50)
        assert not withholds(new_place, count, fd=4)
        assert not withholds(new_wish, count, held=8)


def test_a_new_worker_is_served_during_a_pause():
    overwrites = Overwrites()
    for now in range(5):
        withholds(overwrites, now)
    assert overwrites.judge([repair_of(3), repair_of(4)], program(8), 10).withheld == [repair_of(3)]


def test_retries_slow_down_to_five_minutes_and_a_success_resets_them():
    retries, task, error = Retries(), frozenset(), Failure("no", "")
    delays = []
    for _ in range(11):
        retries.failed(task, error, 0)
        delays.append(retries.next_retry())
    assert delays == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert (retries.waiting(task, 299), retries.waiting(task, 300)) == (error, None)
    retries.keep_only([])
    retries.failed(task, error, 0)
    assert retries.next_retry() == 1
