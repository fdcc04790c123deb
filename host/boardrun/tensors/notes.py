"""What was done to a user's data on its way to a model."""

import logging

from boardrun.util.notices import log


class Notes:
    """Logs each note once, since the same data is read again for each device, and before and after compiling."""

    def __init__(self) -> None:
        self.said: list[str] = []

    def say(self, text: str, level: int = logging.INFO) -> None:
        if text not in self.said:
            self.said.append(text)
            log.log(level, "%s", text)

    def warn(self, text: str) -> None:
        self.say(text, logging.WARNING)
