"""Whose IRQ suspension starves a queue, decided from a quarter of a second of samples.

A healthy worker keeps its NAPI suspended only while it is awake, and polls it between batches.
Each cause below is one way of breaking that rule.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from napictl.core.units import MS
from napictl.server.model import Starvation, StarvationCause
from napictl.server.threads import Usage
from napictl.server.waits.suspension import PacketSource, Timer, TimerSample

_LONGEST_WAIT = 150 * MS  # a queue that waits longer is starved whatever its timeout
# The share of the time for which a queue must be starved. Preemption alone can bring about an
# episode of the first two kinds, but not of the third, of which fewer are seen.
_SHARES: dict[StarvationCause, float] = {"never-polls": 0.2, "spins": 0.2, "abandons": 0.1}


class _Episode(NamedTuple):
    """A time for which a queue was starved."""

    length_ns: int
    gap_ns: int
    programs: frozenset[str]  # the suspects
    sources: frozenset[PacketSource]  # the queues that it may have been


def judge(samples: Sequence[TimerSample], timeouts_ns: Collection[int]) -> list[Starvation]:
    """At most one for each program. `timeouts_ns` are the queues' suspend timeouts."""
    samples = _without_foreign_timers(samples, timeouts_ns)
    first, last = samples[0], samples[-1]
    sampled = last.time_ns - first.time_ns
    causes: dict[StarvationCause, list[_Episode]] = {
        "never-polls": _narrowed(list(_never_polls(samples, timeouts_ns))),
        "spins": _narrowed(list(_spins(samples, timeouts_ns))),
        "abandons": _narrowed(list(_abandons(samples))),
    }
    found: dict[str, Starvation] = {}
    for cause, episodes in causes.items():
        for program in sorted({key for e in episodes for key in e.programs} - found.keys()):
            own = [episode for episode in episodes if program in episode.programs]
            share = sum(episode.length_ns for episode in own) / sampled
            if share < _SHARES[cause]:
                continue
            sources = frozenset.union(*(episode.sources for episode in own))
            if cause != "abandons":  # the same queue each time
                sources = sources.intersection(*(episode.sources for episode in own)) or sources
            devices = {source.device for source in sources}
            found[program] = Starvation(
                program,
                cause,
                share=min(share, 1),
                longest_gap_ns=max(episode.gap_ns for episode in own),
                busy=_busiest(samples, program),
                packets=sum(_received(first, last).values()),
                busy_polled=last.busy_polled - first.busy_polled,
                sampled_ns=sampled,
                device=min(devices) if len(devices) == 1 else None,
                queue=next(iter(sources)).queue if len(sources) == 1 else None,
                certain=any(len(episode.programs) == 1 for episode in own),
            )
    return list(found.values())


def suspicious(samples: Sequence[TimerSample], timeouts_ns: Collection[int]) -> bool:
    """Whether a few samples give a reason to take more."""
    if any(sample.stalled for sample in samples):
        return True
    lasting = set(samples[0].timers).intersection(*(sample.timers for sample in samples))
    if lasting and _unserved(samples[0], samples):
        return True
    return any(_never_polls(samples, timeouts_ns))


def patience_ns(timeouts_ns: Collection[int]) -> int:
    """For how long a queue may go unpolled while its timer is restarted."""
    return min(2 * max(timeouts_ns), _LONGEST_WAIT)


def _narrowed(episodes: Sequence[_Episode]) -> list[_Episode]:
    """A healthy neighbour fits some episodes, but the culprit fits them all."""
    counts = Counter(program for episode in episodes for program in episode.programs)
    narrowed = []
    for episode in episodes:
        most = max(counts[program] for program in episode.programs)
        suspects = frozenset(program for program in episode.programs if counts[program] == most)
        narrowed.append(episode._replace(programs=suspects))
    return narrowed


def _without_foreign_timers(
    samples: Sequence[TimerSample], timeouts: Collection[int]
) -> list[TimerSample]:
    """Drops those that run for another timeout, or were started while all our threads slept."""
    longest: Counter[str] = Counter()
    for sample in samples:
        for address, timer in sample.timers.items():
            longest[address] = max(longest[address], timer.expires_ns - sample.time_ns)
    ours = {a for a, left in longest.items() if any(t / 2 < left <= t for t in timeouts)}
    for a, b, c in zip(samples, samples[1:], samples[2:], strict=False):
        if not _ran([a, b, c]):
            ours -= _started(b, c)
    return [
        s._replace(
            timers={a: s.timers[a] for a in s.timers.keys() & ours}, stalled=s.stalled & ours
        )
        for s in samples
    ]


def _never_polls(samples: Sequence[TimerSample], timeouts: Collection[int]) -> Iterator[_Episode]:
    start, gap, patience = 0, 0, patience_ns(timeouts)
    for end, sample in enumerate(samples):
        if (length := sample.time_ns - samples[start].time_ns) < patience:
            continue
        # One sample more at the start, so that its counters were read before the timers.
        before, span = samples[max(start - 1, 0)], samples[start : end + 1]
        quiet = _unserved(before, span)
        cpus = _held_on(span, max(timeouts))
        awake = _awake(span)
        if quiet and (programs := _programs_on(cpus, span, awake or _mostly_awake(span))):
            start, gap = end, gap + length
            yield _Episode(length, gap, programs, quiet)
        else:
            start, gap = start + 1, 0


def _held_on(span: Sequence[TimerSample], timeout: int) -> set[int]:
    """The CPUs of the timers that never ran out."""
    held = set(span[0].timers)
    for a, b in pairwise(span):
        held &= b.timers.keys()
        # Between samples that are far apart, silence is proof enough.
        if b.time_ns - a.time_ns < timeout / 2 or any(_received(a, b).values()):
            held = {t for t in held if b.timers[t].expires_ns - a.timers[t].expires_ns < timeout}
    return {sample.timers[address].cpu for sample in span for address in held}


def _unserved(before: TimerSample, span: Sequence[TimerSample]) -> frozenset[PacketSource]:
    """The quiet queues, if more NAPIs were kept suspended than can have been polled."""
    received, quiet = _received(before, span[-1]), _quiet(before, span[-1])
    polled = span[-1].busy_polled - before.busy_polled
    if not polled:
        return quiet
    if polled > 2 * sum(received.values()):  # some drivers refresh their counters only rarely
        return frozenset()
    kept = {address for a, b in pairwise(span) for address in _started(a, b)}
    served = sum(source.napis for source, count in received.items() if count)
    silent = frozenset(source for source in quiet if not received[source])
    return silent if min(len(kept), len(_ran(span))) > served else frozenset()


def _spins(samples: Sequence[TimerSample], timeouts: Collection[int]) -> Iterator[_Episode]:
    """A worker that takes the packets as soon as the timer delivers them was waiting for them."""
    for address in {address for sample in samples for address in sample.stalled}:
        stalls = _stalls(samples, address)
        for stall, following in pairwise(stalls):
            timer, end = stall[0].timers[address], following[0]
            period = end.timers[address].expires_ns - timer.expires_ns
            timeout = max((t for t in timeouts if t <= period <= t * 1.25), default=0)
            ran_out = timer.expires_ns - stall[-1].time_ns < timeout * 2 / 3
            # The last sample's counters may have been read after the timer fired.
            quiet = _quiet(stall[0], stall[max(len(stall) - 2, 0)])
            waited = frozenset(source for source in quiet if _received(stall[0], end).get(source))
            if timeout and ran_out and waited:
                spinning = {t for t in _awake([stall[0], end]) if _spun(t, stalls, samples)}
                if programs := _programs_on({timer.cpu}, stall, spinning):
                    yield _Episode(timeout, timeout, programs, waited)


def _stalls(samples: Sequence[TimerSample], address: str) -> list[list[TimerSample]]:
    """The runs of samples in which a timer stays as it is."""
    groups = groupby(samples, lambda sample: sample.timers.get(address))
    return [list(group) for timer, group in groups if timer]


def _spun(
    tid: int, stalls: Sequence[Sequence[TimerSample]], samples: Sequence[TimerSample]
) -> bool:
    """Tells spinning from computing, which makes no system calls, and from being preempted."""
    user, system = _used(tid, samples)
    if not system or system < (user + system) / 10:
        return False
    if samples[0].busy_polled == samples[-1].busy_polled:
        return True
    # Somebody polls. If it is this thread, it doesn't run while its timer stalls.
    pairs = [pair for stall in stalls for pair in pairwise(s for s in stall if s.stalled)]
    ran = sum(a.threads.get(tid) != b.threads.get(tid) for a, b in pairs)
    return ran >= max(2, len(pairs) / 5)


def _abandons(samples: Sequence[TimerSample]) -> Iterator[_Episode]:
    """More NAPIs stay suspended than there are threads that may come back to them.

    A thread goes to sleep in epoll only after resuming the one NAPI that it remembers.
    """
    if sum(source.napis for source in samples[0].packets) < 2:
        return
    active = _ran(samples)
    since: dict[Timer, int] = {}
    for a, b in pairwise(samples):
        stalled = [b.timers[address] for address in b.stalled]
        since = {timer: since.get(timer, b.time_ns) for timer in stalled}
        longer = [timer for timer in stalled if timer in a.timers.values()]
        busy = active - _in_epoll(b)
        if len(stalled) <= len(busy) and len(longer) <= len(busy - _in_epoll(a)):
            continue
        programs = _programs_on({timer.cpu for timer in stalled}, samples, active)
        if programs and (quiet := _quiet(a, b)):
            yield _Episode(b.time_ns - a.time_ns, b.time_ns - min(since.values()), programs, quiet)


def _in_epoll(sample: TimerSample) -> set[int]:
    return {tid for tid, thread in sample.threads.items() if thread.in_epoll}


def _ran(span: Sequence[TimerSample]) -> set[int]:
    sleeps = {tid: thread.sleeps for tid, thread in span[0].threads.items()}
    threads = (item for sample in span for item in sample.threads.items())
    return {tid for tid, thread in threads if thread.usage or thread.sleeps != sleeps.get(tid)}


def _started(a: TimerSample, b: TimerSample) -> set[str]:
    return {address for address, timer in b.timers.items() if a.timers.get(address) != timer}


def _received(a: TimerSample, b: TimerSample) -> dict[PacketSource, int]:
    return {source: n - a.packets.get(source, n) for source, n in b.packets.items()}


def _quiet(a: TimerSample, b: TimerSample) -> frozenset[PacketSource]:
    """Those in which a NAPI may have received nothing."""
    return frozenset(s for s, count in _received(a, b).items() if not count or s.napis > 1)


def _awake(span: Sequence[TimerSample]) -> set[int]:
    """The threads that never slept."""
    first, last = span[0].threads, span[-1].threads
    both = (tid for tid in first.keys() & last.keys() if first[tid].usage and last[tid].usage)
    return {tid for tid in both if first[tid].sleeps == last[tid].sleeps}


def _mostly_awake(span: Sequence[TimerSample]) -> set[int]:
    """A worker also sleeps on locks, which resumes nothing."""
    seen = Counter(tid for sample in span for tid, t in sample.threads.items() if t.usage)
    return {tid for tid, count in seen.items() if count > len(span) / 2}


def _programs_on(
    cpus: set[int], span: Sequence[TimerSample], tids: Collection[int]
) -> frozenset[str]:
    threads = (t for sample in span for tid, t in sample.threads.items() if tid in tids)
    return frozenset(t.program for t in threads if t.usage and t.usage.cpu in cpus)


def _used(tid: int, span: Sequence[TimerSample]) -> tuple[int, int]:
    """User and system time."""
    seen = [u for s in span if tid in s.threads and (u := s.threads[tid].usage)] or [Usage(0, 0, 0)]
    return seen[-1].user_ns - seen[0].user_ns, seen[-1].system_ns - seen[0].system_ns


def _busiest(samples: Sequence[TimerSample], program: str) -> float:
    tids = {tid for s in samples for tid, thread in s.threads.items() if thread.program == program}
    most = max(sum(_used(tid, samples)) for tid in tids)
    return min(most / (samples[-1].time_ns - samples[0].time_ns), 1)
