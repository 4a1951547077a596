"""Users' text, made safe to show."""


def plain(text: str) -> str:
    """``text`` with control characters spelt out, so that a terminal shows them and does not obey them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
