"""Judges from the committed jobs alone whether `after` and `maxRunning` were kept to."""

_ACCEPTED = {"succeeded": {"Succeeded"}, "failed": {"Failed"}, "ended": {"Succeeded", "Failed", "Cancelled"}}


def may_start(spec, specs, jobs):
    return all(_endings(each.job, specs, jobs) & _ACCEPTED[each.when] for each in spec.after)


def may_be_cancelled(spec, specs, jobs):
    return any(_endings(each.job, specs, jobs) - _ACCEPTED[each.when] for each in spec.after)


def running_copies(spec, jobs):
    return sum(job["name"] in spec.job_names() and job["state"] in ("Starting", "Running") for job in jobs)


def _endings(name, specs, jobs):
    """The ways in which the job or sweep may have ended. Reruns give it several."""
    target = next(spec for spec in specs if spec.name == name)
    copies = [
        {job["state"] for job in jobs if job["name"] == each and not job["live"]}
        for each in target.job_names()
    ]
    if not all(copies):
        return set()
    found = set().union(*copies) - {"Succeeded"}
    return found | {"Succeeded"} if all("Succeeded" in each for each in copies) else found
