"""The daemon, which keeps the profiles, overrides and holds in force."""
