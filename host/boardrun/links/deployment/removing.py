"""Taking all of boardrun off a board, whichever engines have used it."""

from boardrun.links.deployment.board import ProbedBoard, run_script, why_no_python
from boardrun.links.deployment.service import remove_service
from boardrun.shells.shell import Shell, in_folder

# In sh, since the board may have no Python, or no longer one that can run an agent.
_REMOVE = """
fail() { echo "$1" >&2; exit 1; }
for monitor in "$folder"/monitor-linux-*; do
  for program in /proc/[0-9]*/exe; do
    [ ! "$program" -ef "$monitor" ] || fail "a monitor in $folder is in use; try again when its connection has ended"
  done
done
[ ! -f "$folder/service/token" ] || fail "removing the service needs Python: $no_python"
for file in "$folder"/monitor-linux-* "$folder"/weights/$digest "$folder"/store/$digest; do
  [ ! -f "$file" ] || rm "$file" || exit
done
[ -z "$no_python" ] || rm -rf "$folder"/agent-$bundle "$folder"/agent-partial-* || exit
rmdir "$folder/weights" "$folder/store" "$folder/service" "$folder" 2>/dev/null; exit 0
"""


def remove_everything(shell: Shell, board: ProbedBoard, folder: str | None) -> None:
    no_python = why_no_python(board) or ""
    if board.python and board.installed and not no_python:
        remove_service(shell, board.python, board.folder)
        run_script(shell, board.python, "remove", "removing the agent", board.folder)
    patterns = {"digest": "[0-9a-f]" * 64, "bundle": "[0-9a-f]" * 16}
    shell.run(in_folder(folder, _REMOVE, no_python=no_python, **patterns), "removing boardrun's files")
