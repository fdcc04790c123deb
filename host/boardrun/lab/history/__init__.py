"""`boardrun history`: many runs' results over time."""
