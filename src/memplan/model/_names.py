"""Unique names for things whose own names may repeat."""

from collections.abc import Iterable


def distinct(names: Iterable[str]) -> list[str]:
    """``names`` with a number after each repeat. A name that does not repeat is never changed.

    >>> distinct(["a", "a", "a_2"])
    ['a', 'a_3', 'a_2']
    """
    wanted = list(names)
    taken = set(wanted)
    last_number: dict[str, int] = {}
    given = []
    for name in wanted:
        unique = name
        while name in last_number and unique in taken:
            last_number[name] += 1
            unique = f"{name}_{last_number[name]}"
        last_number.setdefault(name, 1)
        taken.add(unique)
        given.append(unique)
    return given
