"""Text from users' files, made safe to show."""


def printable(text: str) -> str:
    """One line, without the control characters that a file's name or metadata may hold."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))
