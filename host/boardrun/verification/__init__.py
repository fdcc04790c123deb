"""Is a model right on a device? The client hands this package functions that run a model."""
