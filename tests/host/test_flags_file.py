"""Files of compile flags, as people type and save them."""

import shlex

import pytest

from boardrun import InputError
from boardrun.compiler.flags_file import read_flags


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_end_with_their_line(tmp_path, newline, encoding):
    text = "# Zoë's flags\n--a #note\n\n  --b=1\t# it's --off\n#--c\n--d \\\n--e"
    (tmp_path / "flags").write_text(text, encoding, newline=newline)
    assert read_flags(tmp_path / "flags") == ["--a", "--b=1", "--d", "--e"]


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        (r"--spec=C:\Users\O'Brien\new\spec.mlir", r"--spec=C:\Users\O'Brien\new\spec.mlir"),
        (r'--spec="C:\My models\spec.mlir"', r"--spec=C:\My models\spec.mlir"),
        (r'--folder="C:\My models\"', "--folder=C:\\My models\\"),
        ("--folder=C:\\dumps\\", "--folder=C:\\dumps\\"),
        (r"--spec=\\server\share\spec.mlir", r"--spec=\\server\share\spec.mlir"),
        (r"--spec=..\specs\a.mlir", r"--spec=..\specs\a.mlir"),
        (r"--spec=my\ spec.mlir", "--spec=my spec.mlir"),
        ("--target=#hal.device.alias", "--target=#hal.device.alias"),
    ],
)
def test_a_flag_keeps_its_letters(tmp_path, line, flag):
    (tmp_path / "flags").write_text(f"{line}\n--next\n")
    assert read_flags(tmp_path / "flags") == [flag, "--next"]


def test_a_file_that_goes_on_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "flags").write_bytes("--a\n".encode("utf-16") + b"--bc\n")
    with pytest.raises(InputError, match="expected a text file of flags"):
        read_flags(tmp_path / "flags")


def test_what_a_shell_would_quote_reads_back(tmp_path):
    flags = ["--a=it's", '--b="x" #y', "--c=C:\\my files\\", "--d=a\\\"b'c", "--e=é", "--f=it's 'a\\' \"b\""]
    (tmp_path / "flags").write_text("\n".join(map(shlex.quote, flags)), "utf-8")
    assert read_flags(tmp_path / "flags") == flags
