"""Ways to the shell of a board."""
