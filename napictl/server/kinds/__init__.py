"""The kinds of setting that an app has."""
