"""The C routines that are linked into modules for a 32-bit core."""
