import shutil
import subprocess

import pytest

from support import REPOSITORY


# Debian has no package of it, so CI does not demand it.
@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_nightly_workflow_passes_actionlint():
    subprocess.run(["actionlint", REPOSITORY / "examples" / "nightly.yml"], check=True)
