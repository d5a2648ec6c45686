"""`napictl enable` against base, and against suspension without steering."""
