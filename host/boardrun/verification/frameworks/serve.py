"""The reference's process. It reads a pickled (module, path, function), and then (method, arguments) for its Framework.

Each answer is a pickled (error, value).
"""

import os
import pickle
from importlib import import_module


def main() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the frameworks print
    framework = None
    while requests.peek():
        request = pickle.load(requests)
        try:
            if framework is None:
                framework = import_module(request[0]).Framework(*request[1:])
                answer = "", (framework.name, framework.graph)
            else:
                answer = "", getattr(framework, request[0])(*request[1])
        except Exception as error:  # the libraries report a bad model with many classes
            answer = str(error) or type(error).__name__, None  # type: ignore[assignment]
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main()
