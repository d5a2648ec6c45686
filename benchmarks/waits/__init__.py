"""How long packets wait behind the servers that stall a queue on mainline."""
