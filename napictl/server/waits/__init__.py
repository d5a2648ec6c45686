"""Whether packets wait in a suspended queue. Only `server.observe` and the guard ask."""
