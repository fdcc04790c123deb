"""A check that onnxruntime's telemetry stays off."""

from contextlib import contextmanager

import pytest

# With any of these, onnxruntime switches it off by itself, and the check could not fail.
CI_VARIABLES = (
    "APPVEYOR",
    "BITBUCKET_BUILD_NUMBER",
    "BUILDKITE",
    "CI",
    "CIRCLECI",
    "CODEBUILD_BUILD_ID",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "JENKINS_URL",
    "TEAMCITY_VERSION",
    "TF_BUILD",
    "TRAVIS",
)


@contextmanager
def keeping_no_telemetry(home):
    """Programs that start meanwhile get a user's environment, with this new folder as their home."""
    home.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", *CI_VARIABLES):
            patch.delenv(name, raising=False)
        patch.setenv("HOME", str(home))
        yield
    assert not list(home.rglob("*onnxruntime*"))  # its identifier and its events, which it would upload
