"""Advice for people who type what they know from Slurm, other schedulers, Docker or kubectl."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dispatcher.cli.output.printing import warn
from dispatcher.formats.scripts import HEAD_BYTES, SLURM_GUIDE, batch_directive


def _by_word(advice: Mapping[str, str]) -> dict[str, str]:
    return {word: text for words, text in advice.items() for word in words.split()}


_OF_SCHEDULERS = _by_word(
    {
        "squeue qstat bjobs": "`dispatcher jobs` lists jobs, and with --mine only yours",
        "sbatch qsub bsub": "`dispatcher submit` takes a job file, and `dispatcher run --detach` a command",
        "srun": "`dispatcher run` runs a command as a job, and shows its output",
        "salloc qrsh qlogin": "`dispatcher run -it bash` opens a shell in a new job",
        "scancel qdel bkill": "`dispatcher cancel` ends jobs",
        "sinfo pbsnodes qhost bhosts": "`dispatcher nodes` lists nodes, and `dispatcher queues` queues",
        "sacct qacct bhist": "`dispatcher jobs --since 1d` lists past jobs; see also `dispatcher usage`",
        "scontrol qalter bmod": "`dispatcher show` describes a job, and `dispatcher extend`, `hold`, "
        "`release` and `set-priority` change it",
        "qhold": "`dispatcher hold` keeps a job from starting",
        "qrls": "`dispatcher release` lets a held job start",
        "sshare bqueues": "`dispatcher queues` shows each queue's share",
        "sprio": "`dispatcher why` says what is ahead of a job",
        "sreport": "`dispatcher usage` adds up resource-hours",
        "sstat seff": "`dispatcher top` shows what running jobs use",
        "sattach bpeek": "`dispatcher logs -f` follows a job's output",
        "sacctmgr": "`dispatcher apply` sets queues, and `dispatcher token` adds people",
    }
)
_OF_OTHERS = _by_word(
    {
        "ps ls list status get": "`dispatcher jobs` lists jobs, and `dispatcher show` describes one",
        "kill stop rm abort terminate": "`dispatcher cancel` ends jobs",
        "describe info": "`dispatcher show` describes a job",
        "tail attach output": "`dispatcher logs -f` follows a job's output",
        "history": "`dispatcher jobs --all` lists past jobs",
        "suspend pause": "`dispatcher hold` keeps a waiting job from starting",
        "resume unhold": "`dispatcher release` lets a held job start",
        "help": "`dispatcher --help` lists the commands",
        "version": "`dispatcher --version` prints the version",
    }
)
# By command, what to write in place of each of Slurm's flags.
_FLAGS = {
    "run": _by_word(
        {
            "--gres --gpus-per-node --gpus-per-task --gpu -G": "--gpus N, for each pod",
            "--mem --mem-per-cpu --mem-per-gpu": "--memory 32Gi, for each pod",
            "--cpus-per-task --cpus -c": "--cpu N, for each pod",
            "--nodes --ntasks -N -n": "--pods N",
            "--time": "--time-limit 2h",
            "--partition --account --qos -p -A -q": "--queue, or --flavor for a kind of hardware",
            "--job-name -J": "--name",
            "--nodelist -w": "--node",
            "--exclude -x": "--exclude-node",
            "--constraint -C": "--flavor or --node-selector",
            "--dependency": "--after JOB",
            "--pty": "-it",
            "--mail-type --mail-user": "--notify CHANNEL",
            "--export": "--env KEY=VALUE",
            "--array -a": "`copies` or `matrix` in a job file, for `dispatcher submit`",
        }
    ),
    "jobs": _by_word(
        {"--me": "--mine", "--partition -p": "--queue", "--states -t": "--state", "-S": "--since"}
    ),
    "cancel": _by_word({"--me --user -u --all": "--mine, for all of your own jobs"}),
}
_WORDS_SEARCHED = 8
_SLURM_TIME = re.compile(r"[0-9]+([-:][0-9]+)*")


def for_command(word: str, commands: Collection[str]) -> str:
    """Returns what to add to the error about an unknown command."""
    word = word.lower()
    if word in _OF_SCHEDULERS:
        return f" {_OF_SCHEDULERS[word]}. {SLURM_GUIDE}"
    if word in _OF_OTHERS:
        return f" {_OF_OTHERS[word]}."
    return "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(word, commands, n=1))


def for_flag(command: str, flag: str) -> str | None:
    """Returns the whole error about an unknown flag, if there is advice."""
    if instead := _FLAGS.get(command, {}).get(flag):
        return f"No such option {flag!r}. Use {instead}."
    if command == "submit" and flag in _FLAGS["run"]:
        return (
            f"No such option {flag!r}. A job file says what it needs; `dispatcher run` takes flags instead."
        )
    return None


def warn_about_command(command: Sequence[str]) -> None:
    if command and _SLURM_TIME.fullmatch(command[0]):
        warn(f"{command[0]} is taken as the program to run; for Slurm's -t, use --time-limit")
    _warn_of_directives(command)


def _warn_of_directives(command: Sequence[str]) -> None:
    """Warns if the command, or an argument as in `bash train.sh`, is a script for another scheduler."""
    for word in command[:_WORDS_SEARCHED]:
        with suppress(OSError, ValueError):
            if Path(word).is_file():
                with Path(word).open("rb") as file:
                    directive = batch_directive(file.read(HEAD_BYTES))
                if directive:
                    warn(f"the {directive} lines in {word} have no effect; use flags. {SLURM_GUIDE}")
