"""The reference's process. It reads pickled (method, arguments), and answers each with a pickled (error, value).

The method `open` makes a Framework from a module's name, a path and a function. Any other is that Framework's own.
"""

import os
import pickle
from importlib import import_module
from typing import Any


def main() -> None:
    requests = os.fdopen(0, "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the frameworks print
    framework = None
    while requests.peek():
        method, arguments = pickle.load(requests)
        answer: tuple[str, Any]
        try:
            if method == "open":
                module, path, function = arguments
                framework = import_module(module).Framework(path, function)
                answer = "", (framework.name, framework.graph, framework.opinions)
            else:
                answer = "", getattr(framework, method)(*arguments)
        except Exception as error:  # the libraries report a bad model with many classes
            answer = str(error) or type(error).__name__, None
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main()
