"""Places of a labgrid coordinator. Only the keeper's process imports labgrid, which changes how `logging` behaves."""
