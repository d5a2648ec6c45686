"""The daemon's rounds, one at a time and in this process."""

import math

from napictl.daemon.overdue import revert_overdue
from napictl.daemon.profiles import Profiles
from napictl.daemon.reconcile import Reconciler
from napictl.daemon.reports import Report
from napictl.state.journal import Journal


class Rounds:
    def __init__(self, host):
        self.log, self.events, self._host = [], {}, host
        self.profiles = Profiles((), host.namespace, self.log.append)
        self.reconciler = Reconciler(host, Journal(), self, self.log.append, dry_run=False)

    def heartbeat(self):
        pass

    def last_event(self, ifindex):
        return self.events.get(ifindex, -math.inf)

    def is_revert_due(self):
        return False

    def run(self):
        """Returns the problems."""
        report, journal = Report(), Journal()
        with journal.lock():
            revert_overdue(self._host, journal, report, self.log.append)
            self.reconciler.run(self.profiles.state(journal, dry_run=False), None, report)
        return [entry.message for entry in report.problems]
