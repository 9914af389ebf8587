"""When a cluster was out of reach. It is stored, so that no restart begins a deadline afresh."""

from __future__ import annotations

from dataclasses import dataclass

_MOST_GAPS = 32  # Older ones are forgotten, so an agent that keeps reconnecting cannot put off a deadline.


@dataclass(frozen=True, slots=True)
class Gap:
    """A past period in which the cluster's agent was not connected, whichever side was down."""

    began: float
    ended: float


@dataclass(frozen=True, slots=True)
class Contact:
    silent_since: float | None = None  # None while the cluster is connected.
    # How much of that silence a dispatcher had been running for, as of the time `counted_at`.
    counted: float = 0
    counted_at: float = 0
    gaps: tuple[Gap, ...] = ()  # The oldest is first.

    def lost(self, now: float) -> Contact:
        return Contact(silent_since=now, counted_at=now, gaps=self.gaps)

    def regained(self, now: float) -> Contact:
        if self.silent_since is None or self.silent_since >= now:
            return Contact(gaps=self.gaps)
        return Contact(gaps=(*self.gaps, Gap(self.silent_since, now))[-_MOST_GAPS:])

    def resumed(self, stopped_at: float, now: float) -> Contact:
        """Returns the contact as a dispatcher that starts now finds it, if the last one ran until then."""
        if self.silent_since is None:
            heard_at = max(stopped_at, self.gaps[-1].ended) if self.gaps else stopped_at
            return Contact(silent_since=min(heard_at, now), counted_at=now, gaps=self.gaps)
        return Contact(
            silent_since=min(self.silent_since, now),
            counted=self.counted + max(0, min(stopped_at, now) - self.counted_at),
            counted_at=now,
            gaps=self.gaps,
        )

    def when_silent_for(self, seconds: float) -> float:
        """Returns when the present silence is that long, leaving out the time without a dispatcher."""
        return self.counted_at + seconds - self.counted

    def when_connected_for(self, seconds: float, since: float) -> float:
        """Returns when the cluster has been connected for that long in all, counted from `since`."""
        due = since + seconds
        if self.gaps and self.gaps[-1].ended > since:
            for gap in self.gaps:
                if gap.ended > since and gap.began < due:
                    due += gap.ended - max(gap.began, since)
        return due


@dataclass(frozen=True, slots=True)
class Silence:
    """Why a job's state may be out of date."""

    since: float
    source: str  # What has gone silent, such as "cluster east".
