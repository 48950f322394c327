"""Gives up a match of statements from any depth."""


class Unfit(Exception):
    """The statements do not have the form that is looked for."""


def require(holds: object) -> None:
    if not holds:
        raise Unfit
