"""Formatting values as text for a person, or as JSON or metrics for a program."""
