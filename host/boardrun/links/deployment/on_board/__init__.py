"""Scripts whose text is sent to the board's Python. They use the standard library alone."""
