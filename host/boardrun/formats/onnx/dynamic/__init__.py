"""Follows the sizes that only a call tells, so that fixed ones stay fixed and equal ones are known to be equal."""
