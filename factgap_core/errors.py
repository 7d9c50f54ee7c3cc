"""The one error that users are meant to see."""

from factgap_core.inert import printable


class FactgapError(Exception):
    """A fault that the user can mend. The command line prints it without a traceback."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return printable(f"{self.cause}\n{self.remedy}")  # it may quote a server or a file
