"""Makes users' text safe to write to a terminal or a log."""


def printable(text: str) -> str:
    """Escapes control characters, which could start a new line or control a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
