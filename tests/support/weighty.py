"""A model whose weights can be as large as a test needs, while its input and output stay small."""

import numpy as np
import psutil
import safetensors.numpy

COLUMNS = 256


def weighty_model(folder, rows, *, as_parameters=False, derived=False):
    """Returns the options of Device.load, and the table from which the model's one input picks a row."""
    table = np.random.default_rng(rows).random((rows, COLUMNS), np.float32)
    source, kind = folder / f"weighty{rows}.mlir", f"tensor<{rows}x{COLUMNS}xf32>"
    options = {"path_or_bytes": source}
    if as_parameters:
        value = '#flow.parameter.named<"model"::"table">'
        options["parameters"] = {"model": source.with_suffix(".safetensors")}
        safetensors.numpy.save_file({"odd": np.zeros(3, np.int8), "table": table}, options["parameters"]["model"])
    else:
        value = f'dense<"0x{table.tobytes().hex()}">'
    used = "%table" if derived else "%given"
    source.write_text(f"""
    util.global private @table = {value} : {kind}
    func.func @main(%row: i32) -> tensor<{COLUMNS}xf32> {{
      %given = util.global.load @table : {kind}
      %table = math.absf %given : {kind}
      %at = arith.index_cast %row : i32 to index
      %0 = tensor.extract_slice {used}[%at, 0] [1, {COLUMNS}] [1, 1] : {kind} to tensor<{COLUMNS}xf32>
      %1 = arith.addf %0, %0 : tensor<{COLUMNS}xf32>
      return %1 : tensor<{COLUMNS}xf32>
    }}""")
    return options, table


def newest_emulator():
    emulators = [child for child in psutil.Process().children() if child.name().startswith("qemu-system")]
    return max(emulators, key=psutil.Process.create_time)


def bytes_moved(work):
    """What the newest model's emulator reads and writes meanwhile, and what `work` returns."""
    emulator = newest_emulator()
    before, result, after = emulator.io_counters(), work(), emulator.io_counters()
    return after.read_chars - before.read_chars + after.write_chars - before.write_chars, result


def bytes_of_a_call(model, table):
    model.run(0)
    moved, result = bytes_moved(lambda: model.run(len(table) - 1))
    np.testing.assert_array_equal(result.outputs[0], 2 * table[-1])
    return moved
