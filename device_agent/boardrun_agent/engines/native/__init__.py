"""The `native` engine."""
