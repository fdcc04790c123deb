"""A program written against the first release: `python program.py ADDRESS MODELS`. It uses every operation."""

import sys
import warnings
from pathlib import Path

import numpy as np

import boardrun

address, models = sys.argv[1], Path(sys.argv[2])
four, large = np.arange(1, 5, dtype=np.float32), np.arange(1 << 20, dtype=np.float32)


def raises(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind:
        return True
    return False


with boardrun.connect(address) as device:
    assert boardrun.info(address).holder
    assert raises(boardrun.BusyError, boardrun.connect, address, wait=0)
    model = device.load(models / "basics.mlir")
    assert np.array_equal(model.run(large, large, function="mul").outputs[0], large * large)
    (kept,) = model.run(device.put(four), four, function="mul", keep_outputs=True).outputs
    assert kept.numpy().tolist() == [1, 4, 9, 16]
    kept.free()
    assert [result.outputs[0] for result in model.run_many([()] * 3, function="tick")] == [1, 2, 3]
    model.reset()
    assert model.run(function="tick").outputs[0] == 1
    assert len(model.benchmark(four, four, function="mul", runs=3).samples) == 3
    assert len(model.profile(four, four, function="mul").kernels) == 1
    assert raises(boardrun.DeadlineError, model.run, [2**30], function="spin", timeout=0.1)
    model.reset()  # the timeout has lost the state that `tick` changed
    assert raises(boardrun.CrashError, model.run, four, [2**29 + 12345], function="gather")
    model.close()

with boardrun.ExecutionSession(address) as session, warnings.catch_warnings(action="ignore"):
    session.load_model(models / "basics.mlir", function="mul")
    memory = session.alloc_mem(16)
    memory.write(four)
    session.set_input("a", memory, shape=[4], dtype="float32")
    session.set_input("b", four + 1)
    session.run()
    assert session.get_output(0).tolist() == [2, 6, 12, 20]
print("done")
