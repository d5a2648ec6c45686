"""Reading the kernel's counters and turning them into rates. Nothing here prints."""
