"""This machine's CPU, memory and limits."""
