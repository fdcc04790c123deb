import subprocess

import pytest

from support import REPOSITORY, require_program


@pytest.mark.long  # Debian has no package of it
def test_the_nightly_workflow_passes_actionlint():
    subprocess.run([require_program("actionlint"), REPOSITORY / "examples" / "nightly.yml"], check=True)
