"""Reads a compiled IREE module without IREE, so that both ends can check it before anything runs."""

from boardrun_proto.vmfb.module import Function, Module, is_archive, read_imports, read_module, read_segments

__all__ = ["Function", "Module", "is_archive", "read_imports", "read_module", "read_segments"]
