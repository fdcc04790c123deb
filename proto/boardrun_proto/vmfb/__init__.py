"""Reads a compiled IREE module without IREE, so that both ends can check it before anything runs."""

from boardrun_proto.vmfb.module import SIGNATURE_STAMP, STATELESS_STAMP, Function, Module, read_module, read_segments

__all__ = ["SIGNATURE_STAMP", "STATELESS_STAMP", "Function", "Module", "read_module", "read_segments"]
