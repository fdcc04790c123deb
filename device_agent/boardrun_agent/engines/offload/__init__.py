"""The parts of the `offload` engine: IREE's VM and HAL run in the worker, and every kernel on another core.

docs/contributing.md explains the mechanism.
"""
