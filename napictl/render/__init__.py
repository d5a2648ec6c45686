"""Draw values for a person or a program."""
