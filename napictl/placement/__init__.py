"""From the intent `steer` and `cpus` to a queue and a CPU for each worker."""
