"""What calls, benchmarks and profiles return, the files that hold it, and their comparison."""
