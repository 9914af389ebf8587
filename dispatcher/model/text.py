"""Users' text, on its way to a terminal or a log."""


def printable(text: str) -> str:
    """Escapes whatever could start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
