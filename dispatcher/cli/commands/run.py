"""The command that runs one job in the foreground."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import click

from dispatcher.cli.arguments.completion import complete_clusters, complete_files, complete_flavors
from dispatcher.cli.arguments.nodes import node_options
from dispatcher.cli.arguments.options import (
    DURATION,
    PRIORITY,
    Parsed,
    output_option,
    queue_option,
    stdin_option,
    tty_option,
)
from dispatcher.cli.connection import connect
from dispatcher.cli.hints import warn_about_command
from dispatcher.cli.output.json_output import job_json
from dispatcher.cli.output.printing import print_done, warn
from dispatcher.model import limits
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.notifications import parse_notify
from dispatcher.model.pipelines import dependency_from_text
from dispatcher.model.resources import CPU, GPU, MEMORY, SHARED_GPU, Resources
from dispatcher.model.specs import DEFAULT_SET_NAME, JobSpec, PodSet

# The flag to blame for an invalid field, keyed by the start of the field's path.
_FLAGS = {
    "name": "--name",
    "queue": "--queue",
    "priority": "--priority",
    "clusters": "--cluster",
    "flavors": "--flavor",
    "timeLimit": "--time-limit",
    "retries": "--retries",
    "labels": "--label",
    "after": "--after",
    "secrets": "--secret",
    "notify": "--notify",
    "upload": "--upload",
    "outputs": "--output-path",
    "podSets[0].command": "COMMAND",
    "podSets[0].image": "--image",
    "podSets[0].env": "--env",
    "podSets[0].requests": "--request",
    "podSets[0].nodeSelector": "--node-selector",
    "podSets[0].nodeAffinity": "--node",
}


def _amount(resource: str, text: str) -> int:
    from dispatcher.formats.parsing.quantities import parse_quantity, warning_about

    amount = parse_quantity(resource, text)
    warning = warning_about(resource, text)
    # Parsing is resilient during shell completion, which must print nothing.
    if warning and not click.get_current_context().resilient_parsing:
        warn(f"{resource}: {warning}")
    return amount


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise Invalid("", f"{text!r} is not KEY=VALUE; write it like EPOCHS=3")
    return key, value


def _request(text: str) -> tuple[str, int]:
    resource, equals, quantity = text.partition("=")
    if not (resource and equals):
        raise Invalid("", f"{text!r} is not RESOURCE=QUANTITY; write it like {SHARED_GPU}=1")
    return resource, _amount(resource, quantity)


_PAIR = Parsed("key=value", _pair)
_CPU, _MEMORY, _GPUS = (Parsed("quantity", partial(_amount, resource)) for resource in (CPU, MEMORY, GPU))


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, shell_complete=complete_files)
@stdin_option
@tty_option
@click.option(
    "--pods",
    type=click.IntRange(1, limits.MAX_PODS_IN_JOB),
    default=1,
    metavar="N",
    help="Start this many together. Each gets RANK and WORLD_SIZE.",
)
@click.option("--cpu", type=_CPU, help="For each pod, such as 2 or 500m.")
@click.option("--memory", type=_MEMORY, help="For each pod, such as 32Gi.")
@click.option("--gpus", type=_GPUS, metavar="N", help="For each pod.")
@click.option(
    "--request",
    "other_requests",
    type=Parsed("resource=quantity", _request),
    multiple=True,
    help="Another resource for each pod, such as nvidia.com/gpu.shared=1. It may be repeated.",
)
@click.option("--image", default="", help="A Kubernetes cluster needs one; a local one ignores it.")
@click.option("--env", type=_PAIR, multiple=True, help="Set a variable. Your own are not passed on.")
@click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Set a variable to your secret NAME."
)
@click.option(
    "--notify",
    type=Parsed("channel[:when]", parse_notify),
    multiple=True,
    help="Send a message there when it has ended (the default), succeeded, failed or been evicted.",
)
@click.option(
    "--upload",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Send this folder, less what .gitignore names, to be each pod's working directory.",
)
@click.option(
    "--output-path",
    "outputs",
    multiple=True,
    metavar="PATH",
    help="Save this file or folder when a pod ends, for `download` and the next attempt. It may be repeated.",
)
@click.option("--name", help="The job's name. Default: the program's.")
@queue_option(help="Default: your token's, if it has only one, or else `default`.")
@click.option("--priority", type=PRIORITY, metavar="N", help="Higher goes first.")
@click.option(
    "--cluster",
    "clusters",
    multiple=True,
    shell_complete=complete_clusters,
    help="Only there. It may be repeated.",
)
@click.option(
    "--flavor",
    "flavors",
    multiple=True,
    shell_complete=complete_flavors,
    help="Only on nodes of this flavor. Repeat it to allow several, best first.",
)
@node_options
@click.option("--time-limit", type=DURATION, help="Stop it after this long, such as 90s or 2h.")
@click.option("--retries", type=click.IntRange(0, limits.MAX_RETRIES), metavar="N", help="After a failure.")
@click.option("-l", "--label", "labels", type=_PAIR, multiple=True, help="Give the job a label.")
@click.option(
    "--after",
    type=Parsed("job", dependency_from_text),
    multiple=True,
    help="Wait until this job or sweep has succeeded; or give JOB:ended or JOB:failed. It may be repeated.",
)
@click.option("-d", "--detach", is_flag=True, help="Print the job's id and return.")
@output_option
def run(
    command: tuple[str, ...],
    stdin: bool,
    tty: bool,
    pods: int,
    cpu: int | None,
    memory: int | None,
    gpus: int | None,
    other_requests: tuple[tuple[str, int], ...],
    image: str,
    env: tuple[tuple[str, str], ...],
    name: str | None,
    labels: tuple[tuple[str, str], ...],
    detach: bool,
    node_filter: NodeFilter,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run a command as a job, and show its output until it ends.

    Exits with the code of the first pod that fails. Ctrl-C cancels the job.
    With -it, you type into the command, and the job ends when that does or you leave.

    \b
    dispatcher run --pods 2 --cpu 1 -- sh -c 'echo rank $RANK of $WORLD_SIZE'
    dispatcher run -it --gpus 1 -- bash
    """
    from dispatcher.cli.foreground.interactive import run_interactively
    from dispatcher.cli.foreground.running import run_in_foreground
    from dispatcher.cli.foreground.terminal import command_for

    warn_about_command(command)
    if detach and (stdin or tty):
        raise click.UsageError("--detach leaves nobody to type; remove it, or use `dispatcher exec` later.")
    requests: dict[str, int] = {}
    for resource, amount in ((CPU, cpu), (MEMORY, memory), (GPU, gpus), *other_requests):
        if resource in requests:
            raise click.UsageError(f"{resource} is asked for twice; remove one.")
        if amount:
            requests[resource] = amount
    pod_set = PodSet(
        DEFAULT_SET_NAME,
        count=pods,
        requests=Resources(requests),
        filter=node_filter,
        image=image,
        # In a job's command `$$` stands for `$`. Someone who types it here means the shell's process id, so
        # it is escaped.
        command=tuple(word.replace("$$", "$$$$") for word in command),
        env=dict(env),
    )
    given = {field: value for field, value in fields.items() if value is not None}
    spec = JobSpec(_name_for(command[0]) if name is None else name, (pod_set,), labels=dict(labels), **given)
    try:
        if spec.upload:  # This comes first, because Ctrl-C cannot interrupt the submission.
            check_job(spec)
            spec = replace(spec, upload=connect().upload(spec.upload))
        if stdin or tty:
            sys.exit(run_interactively(spec, command_for(command, stdin=stdin, tty=tty), as_json))
        sys.exit(_submit_detached(spec, as_json) if detach else run_in_foreground(spec, as_json))
    except Invalid as fault:
        field = fault.field.removeprefix("jobs[0].")
        flag = next((flag for start, flag in _FLAGS.items() if field.startswith(start)), field)
        raise Invalid(flag, fault.problem) from None


def _submit_detached(spec: JobSpec, as_json: bool) -> int:
    [job] = submission = connect().submit(spec)
    for warning in submission.warnings:
        warn(warning)
    print_done(job.id, job_json(job), as_json)
    return 0


def _name_for(program: str) -> str:
    word = re.search(r"\w[\w.-]{0,62}", PurePath(program).name)
    return word[0] if word else "run"
