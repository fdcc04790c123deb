"""`python -m boardrun.compiler.declarations SOURCE TARGET` writes the inputs of each function as JSON."""

import json
import sys
from pathlib import Path

from boardrun.compiler.formats import reader_of
from boardrun_proto.signature import to_json

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    try:
        found = reader_of(source).declared_inputs(source)
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)
    target.write_text(json.dumps({name: to_json(signature) for name, signature in found.items()}))
