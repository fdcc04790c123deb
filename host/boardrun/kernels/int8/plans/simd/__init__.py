"""The plans for big cores, which have memory to spare for copies that save instructions."""
