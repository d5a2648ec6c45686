"""Zero-copy receive against read(), over vsock's loopback."""
