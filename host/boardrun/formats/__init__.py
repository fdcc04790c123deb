"""The source formats. Each has a folder with its reader, its repairs and its reference."""
