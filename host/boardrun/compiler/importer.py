"""The importer's process: `python -m boardrun.compiler.importer SOURCE SCRATCH [--routines]`.

It reads signatures.json in SCRATCH, and leaves module.mlirbc there.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

from boardrun.compiler.formats import FORMATS, Imported
from boardrun.compiler.stamps import stamp
from boardrun_proto.signature import from_json


def main(source: Path, scratch: Path, has_routines: bool) -> None:
    described = json.loads((scratch / "signatures.json").read_bytes())
    imported: Imported = import_module(FORMATS[source.suffix.lower()].reader).read(source)
    stamp(imported, {name: from_json(name, function) for name, function in described.items()}, has_routines)
    with (scratch / "module.mlirbc").open("wb") as file:
        imported.module.operation.write_bytecode(file)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), "--routines" in sys.argv[3:])
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)
