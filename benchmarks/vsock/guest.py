"""Runs in a lab guest: the selftest times its transfers."""

import json
import subprocess

from tests.lab.events import EXCHANGE
from tests.vm.extras import tool

report = subprocess.check_output([tool("vsock_rx_map_test"), "bench"], text=True)
(EXCHANGE / "vsock.json").write_text(json.dumps({"transfers": report.splitlines()}))
