"""From gathered facts to findings."""
