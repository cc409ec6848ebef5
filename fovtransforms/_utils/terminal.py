"""Showing users' text on a terminal."""


def printable(text: str) -> str:
    """Escape tabs, line ends and terminal codes, which names may hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
