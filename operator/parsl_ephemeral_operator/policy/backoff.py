"""How long to wait before trying again."""


def backoff(failures: int, first: float, longest: float) -> float:
    return float(min(first * 2 ** min(failures, 20), longest))
