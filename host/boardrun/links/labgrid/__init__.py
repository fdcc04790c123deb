"""Places of a labgrid coordinator. Only the reservation's process imports labgrid, which changes `logging`."""
