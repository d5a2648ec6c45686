"""Counters to rates. It returns values and draws nothing."""
