"""What readers, kernels and the compiler share to inspect a model and to rewrite it."""
