"""Changes that are journalled, so that they can be taken back."""
