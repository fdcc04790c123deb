import logging

import pytest


@pytest.fixture(autouse=True)
def _in_own_folder_with_notes(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "boardrun")
