"""Many boards and many cases: the inventory, suites and their reports."""
