"""What is wrong and what mends it, kept apart so that no code has to take a message to pieces."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    problem: str
    remedy: str = ""  # which leads up to the command, if there is one
    command: str | None = None

    def __str__(self) -> str:
        text = f"{self.problem}; {self.remedy}" if self.remedy else self.problem
        return f"{text}: {self.command}" if self.command else text
