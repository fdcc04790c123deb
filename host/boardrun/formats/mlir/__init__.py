"""MLIR, as text or bytecode."""
