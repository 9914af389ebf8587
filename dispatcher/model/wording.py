"""Amounts, durations and counts as people read them, in commands, pages and explanations alike."""

from dispatcher.model.agents import AgentId
from dispatcher.model.flavors import is_accelerator
from dispatcher.model.nodes import CLAIM_LABELS, NodeFilter
from dispatcher.model.resources import CPU, PODS, Amounts, format_amounts


def amounts_text(amounts: Amounts) -> str:
    """Formats amounts. It shows `pods` only if there is nothing else, since every pod takes one."""
    return format_amounts({name: amount for name, amount in amounts.items() if name != PODS} or amounts)


def share_text(*, deserved: Amounts, allocated: Amounts, person: bool = False) -> str:
    """Says whether a queue or a person is over, at or under their share. It is empty if they have none.

    Any resource can put them over. Only a lead resource puts them under, since a queue that has its share of
    GPUs still deserves the CPU that its waiting jobs ask for.
    """
    names = sorted({name for amounts in (deserved, allocated) for name, amount in amounts.items() if amount})
    names = [name for name in names if name != PODS]
    if not names:
        return ""
    leads = list(filter(is_accelerator, names)) or ([CPU] if CPU in names else names)
    surplus = {name: allocated.get(name, 0) - deserved.get(name, 0) for name in names}
    over = format_amounts({name: amount for name, amount in surplus.items() if amount > 0})
    under = format_amounts({name: -surplus[name] for name in leads if surplus[name] < 0})
    share = "their share" if person else "its share"
    if over:
        return f"over {share} by {over}" + (f" and under it by {under}" if under else "")
    return f"under {share} by {under}" if under else f"at {share}"


def rules_text(rules: NodeFilter) -> str:
    """Names what keeps a pod off nodes. A claim is named as among offers, with its kind first."""
    parts = ["selectors", "tolerations"]
    if any(label in CLAIM_LABELS for label, _ in rules.selector):
        parts.append("claims on GPUs")
    if rules.volumes:
        parts.append(f"volume claims ({', '.join(claim.rpartition('/')[2] for claim in rules.volumes)})")
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def on_flavor_text(flavor: str) -> str:
    return f" on flavor {flavor}" if flavor else ""


def duration_text(seconds: float) -> str:
    """Formats a duration in its two largest units, such as `1h30m`."""
    if seconds < 10:
        return f"{round(max(0, seconds), 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s"))
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def size_text(size: int) -> str:
    """Formats a number of bytes, such as `1.5 MiB`."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return f"{round(size / 2**power, 1):g} {unit}"
    return counted(size, "byte")


def joined(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def gone_for_good(cluster: str, node: str = "") -> str:
    """The advice to an admin who waits for jobs on a silent cluster, or on one silent machine."""
    return (
        f"If it is gone for good, `{AgentId(cluster, node).delete_command} --force` requeues its jobs; "
        "any that still run there would then run twice"
    )
