"""A model's own runtime in place of IREE, under the same meter and in the same loop."""
