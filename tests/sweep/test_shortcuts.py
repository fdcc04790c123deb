"""The rewrites of TFLite models that are only for speed can be left out."""

import pytest
from iree.compiler import ir

from boardrun.compiler.importer import lower
from boardrun.compiler.job import CompileJob
from boardrun.rewriting.operations import nested
from support import tflite_models


@pytest.mark.parametrize("may_add_defaults", [True, False])
def test_a_zero_point_is_left_to_iree_without_the_defaults(local_device, tmp_path, may_add_defaults):
    source = tmp_path / "net.tflite"
    source.write_bytes(tflite_models.classifier("int8"))
    target = local_device.info.target
    job = CompileJob(source, target, [*target.flags, "--compile-to=input"], may_add_defaults=may_add_defaults)
    assert not lower(job, tmp_path / "net.mlirbc").failure
    module = ir.Module.parse((tmp_path / "net.mlirbc").read_bytes(), ir.Context())
    operations = {each.name for each in nested(module.operation)}
    # This is the convolution that subtracts the zero point itself, since the bias does not hold it.
    assert ("linalg.conv_2d_nhwc_hwcf_q" in operations) == (not may_add_defaults)
