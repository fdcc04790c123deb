"""Shows a case's right outputs to the check of first calls, which must then raise no alarm."""

from boardrun import InputError
from boardrun.formats.sequences import stacked
from boardrun.formats.tflite.file import read_tflite
from boardrun.verification.outputs_only import check_outputs
from boardrun.verification.process import NoReferenceError
from boardrun.verification.reference import open_reference
from boardrun_proto.signature import Argument, Signature


def false_alarm(case, outputs, process, folder):
    """Returns what the check says against the outputs of the case's calls, or "" if it accepts them."""
    path = folder / f"alone{case.suffix}"
    path.write_bytes(case.model)
    inputs = [given for given, _ in case.calls]
    function = read_tflite(case.model).graphs[0].function if case.suffix == ".tflite" else "main"
    signature = Signature(function, _arguments(inputs[0]), _arguments(outputs[0]))
    try:
        with open_reference(path, function, process=process) as reference:
            over_calls = reference.over_calls(len(inputs))
            return check_outputs(over_calls, signature, stacked(inputs), stacked(outputs)).difference
    except NoReferenceError:
        return ""
    except InputError as error:
        return str(error)


def _arguments(arrays):
    return tuple(Argument(str(place), array.shape, array.dtype.name) for place, array in enumerate(arrays))
