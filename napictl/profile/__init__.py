"""Profiles: TOML files and their drop-in folders."""
