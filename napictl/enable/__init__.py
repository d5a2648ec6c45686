"""`napictl enable`: both halves of suspension, steering and CPUs, checked under live traffic."""
