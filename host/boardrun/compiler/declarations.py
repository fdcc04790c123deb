"""`python -m boardrun.compiler.declarations SOURCE TARGET` writes the inputs of each function as JSON."""

import json
import sys
from pathlib import Path

from boardrun.compiler.subprocesses import as_tool
from boardrun.formats.table import reader_of
from boardrun_proto.signature import to_json

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    with as_tool():
        found = reader_of(source).declared_inputs(source)
        target.write_text(json.dumps({name: to_json(signature) for name, signature in found.items()}))
