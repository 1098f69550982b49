"""Every error of awpd's. Each message says what happened and what to do."""


class Error(Exception):
    def __str__(self) -> str:
        # A subclass's fields are in `args` too, so that it survives pickling.
        return str(self.args[0]) if self.args else ""


class ConnectError(Error):
    """No session was opened."""


class ConnectionLost(Error):
    """The session is over. Connect again."""


class Timeout(Error, TimeoutError):
    """The daemon or the link is silent. The session may still go on."""


class InvalidArgument(Error, ValueError):
    """The call's arguments are wrong. Nothing was sent."""


class SensorLost(Error):
    """A sensor is down. The session and the arm are not affected."""


class Halted(Error):
    """An e-stop, a breach, a fault or `stop` has ended motion that would have restarted itself."""


class Refused(Error):
    """The daemon said no, with one of AWP's errors. Nothing has changed."""

    def __init__(self, message: str, code: int, name: str) -> None:
        super().__init__(message, code, name)
        self.code = code
        self.name = name


class ActionEnded(Error):
    """An action did not complete. `state` and `reason` are AWP's, such as "failed" and "e_stop"."""

    def __init__(self, message: str, state: str, reason: str | None) -> None:
        super().__init__(message, state, reason)
        self.state = state
        self.reason = reason
