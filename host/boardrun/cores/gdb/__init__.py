"""`gdb://`: a core with no firmware of ours, behind any GDB server."""
