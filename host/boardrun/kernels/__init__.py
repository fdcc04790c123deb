"""The kernels that boardrun writes itself."""
