"""Raw facts to topology, alike for a live host and a recorded one."""
