"""Tests that go wrong on purpose, for the self-check."""
