"""The wanted state and the stack of transactions, under /run/napictl until the next boot."""
