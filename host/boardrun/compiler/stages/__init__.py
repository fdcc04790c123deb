"""What importer.py reads or changes in a module each time that it stops IREE's compiler."""
