"""The exceptions that carry a sentence for a person."""


class InputError(ValueError):
    """Bad input or usage. The message is one line: the cause, and what to do."""


class Refusal(Exception):
    """Why a rule did not apply. A rule returns it, or raises it from deeper down."""

    @property
    def reason(self) -> str:
        return str(self)
