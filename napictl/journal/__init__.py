"""What napictl remembers until the next boot, under /run/napictl."""
