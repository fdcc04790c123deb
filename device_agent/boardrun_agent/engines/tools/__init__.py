"""The `tools` engine. The native engine also profiles through IREE's tools."""
