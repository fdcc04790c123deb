"""A helper process, as helper_calls.py starts it. It calls functions of one module until its input ends."""

import os
import pickle
import sys
from collections.abc import Sequence
from importlib import import_module

from boardrun.util.helper_calls import HelperAnswer
from boardrun.util.limits import ToolStoppedError


def main(module: str) -> None:
    requests = os.fdopen(0, "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a library prints cannot get among the answers
    while requests.peek():
        function, arguments = pickle.load(requests)
        pickle.dump(_answer(module, function, arguments), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _answer(module: str, function: str, arguments: Sequence[object]) -> HelperAnswer:
    try:
        return HelperAnswer(getattr(import_module(module), function)(*arguments))
    except Exception as error:  # the libraries report a bad model with many classes
        return HelperAnswer(problem=str(error) or type(error).__name__, was_stopped=isinstance(error, ToolStoppedError))


if __name__ == "__main__":
    main(sys.argv[1])
