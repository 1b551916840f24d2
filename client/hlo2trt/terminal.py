"""Names come from files that others wrote, and must not steer a terminal."""


def visible(text: str, kept: str = "\n\t") -> str:
    """With each character that does not print, but for those `kept`, spelt as its escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in kept else ascii(c)[1:-1] for c in text)
