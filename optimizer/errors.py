"""The exceptions that carry a sentence for a person."""

from collections.abc import Iterable

_MOST_CHOICES = 24


class InputError(ValueError):
    """Bad input or usage. The message is one line: the cause, and what to do."""


class Refusal(Exception):
    """Why a rule did not apply. A rule returns it, or raises it from deeper down."""

    @property
    def reason(self) -> str:
        return str(self)


def unknown(kind: str, name: object, choices: Iterable[str], where: str = "") -> InputError:
    """For a name that is none of `choices`. Of a long list only the nearest are given."""
    valid = list(dict.fromkeys(choices))
    if len(valid) <= _MOST_CHOICES:
        return InputError(f"there is no {kind} {name!r}; choose from {', '.join(valid)}")
    from difflib import get_close_matches

    nearest = ", ".join(get_close_matches(str(name), valid, cutoff=0))
    return InputError(f"there is no {kind} {name!r}; the nearest are {nearest}{where and f' ({where})'}")


def one_line(error: BaseException, limit: int = 240) -> str:
    """Another library's message, fit to be quoted in ours."""
    text = " ".join(str(error).split())
    return text if len(text) <= limit else f"{text[:limit]}…"
