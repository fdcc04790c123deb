"""`python -m boardrun.compiler.declarations SOURCE TARGET` writes the inputs of each function as JSON."""

import json
import sys
from importlib import import_module
from pathlib import Path

from boardrun.compiler.formats import FORMATS
from boardrun_proto.signature import to_json

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    try:
        found = import_module(FORMATS[source.suffix.lower()].reader).declared_inputs(source)
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)
    target.write_text(json.dumps({name: to_json(signature) for name, signature in found.items()}))
