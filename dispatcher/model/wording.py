"""Amounts, durations and counts as people read them, in commands, pages and explanations alike."""

from dispatcher.model.resources import PODS, Amounts, format_amounts


def amounts_text(amounts: Amounts) -> str:
    """Formats amounts. It shows `pods` only if there is nothing else, since every pod takes one."""
    return format_amounts({name: amount for name, amount in amounts.items() if name != PODS} or amounts)


def duration_text(seconds: float) -> str:
    """Formats a duration in its two largest units, such as `1h30m`."""
    if seconds < 10:
        return f"{round(max(0, seconds), 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s"))
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def joined(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
