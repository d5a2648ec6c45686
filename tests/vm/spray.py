"""Send a few UDP flows to an address, so that every RX queue has a chance to see one."""

import socket
import sys
import time

for port in range(20_000, 20_064):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"x", (sys.argv[1], port))
    time.sleep(0.005)
