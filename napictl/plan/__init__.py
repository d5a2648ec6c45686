"""Topology and wishes to changes. Nothing here writes."""
