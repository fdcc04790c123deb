"""The importer's process: `python -m boardrun.compiler.importer SOURCE SCRATCH [--routines]`.

It reads signatures.json in SCRATCH, and leaves module.mlirbc there. If that has f16, it leaves module.f16 too.
"""

import json
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from boardrun.compiler.formats import FORMATS, Imported
from boardrun.compiler.returned_inputs import keep_returned_inputs
from boardrun.compiler.stamps import stamp
from boardrun.compiler.state import nested
from boardrun_proto.signature import Signature, from_json


def import_model(source: Path, described: Mapping[str, Signature], has_routines: bool, target: Path) -> None:
    imported: Imported = import_module(FORMATS[source.suffix.lower()].reader).read(source)
    stamp(imported, described, has_routines)
    keep_returned_inputs(imported.module.operation)
    types = {str(value.type) for each in nested(imported.module.operation) for value in (*each.operands, *each.results)}
    if any(re.search(r"(?<!b)f16", type_) for type_ in types):
        target.with_suffix(".f16").touch()
    with target.open("wb") as file:
        imported.module.operation.write_bytecode(file)


def main(source: Path, scratch: Path, has_routines: bool) -> None:
    described = json.loads((scratch / "signatures.json").read_bytes())
    signatures = {name: from_json(name, function) for name, function in described.items()}
    import_model(source, signatures, has_routines, scratch / "module.mlirbc")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), "--routines" in sys.argv[3:])
    except Exception as error:  # the libraries report a bad model with many classes
        sys.exit(str(error) or type(error).__name__)
