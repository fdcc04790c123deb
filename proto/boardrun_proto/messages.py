"""The protobuf message classes, built from the generated descriptors in messages.binpb.

protoc's own Python output demands a runtime as new as protoc, which boards do not have. The pool is
private, so a program may also import a client generated from the same .proto files.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_suffix(".binpb").read_bytes()).file:
    builder.BuildTopDescriptorsAndMessages(_pool.AddSerializedFile(_file.SerializeToString()), __name__, globals())
