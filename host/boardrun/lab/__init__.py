"""Many boards and many cases: suites, their reports and their history."""
