"""Whether packets wait in a suspended queue. The rest asks `measure.WaitWatch`."""
