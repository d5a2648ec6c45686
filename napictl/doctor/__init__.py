"""`napictl doctor`: gather facts about the host, and check them for findings."""
