"""Ways to the shell of a board.

Each is a module with `OPTIONS` and `open_shell`, as `shell.WayToShell` describes, and a line in links/schemes.py.
"""
