"""Reads the text of Linux's /proc/cpuinfo."""

import re


def values_of(key: str, cpuinfo: str) -> list[str]:
    """Returns each core's value of a key, which is a regular expression."""
    return re.findall(rf"^{key}\s*: *(.*)$", cpuinfo, re.MULTILINE)


def listed_features(cpuinfo: str) -> list[set[str]]:
    """Returns Linux's names for the features of each core."""
    return [set(line.split()) for line in values_of("(?:flags|Features)", cpuinfo)]
