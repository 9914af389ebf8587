"""People who come from Slurm are told what to type instead."""

import re

import pytest

from dispatcher.cli import hints
from dispatcher.cli.root import root
from tests.support.manual import read

SCRIPT = "#!/bin/bash\n#SBATCH --gres=gpu:1\n#SBATCH -t 02:00:00\nmodule load cuda\necho done: yes: no\n"


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("squeue -u me", "dispatcher jobs"),
        ("ps", "dispatcher jobs"),
        ("kill x", "dispatcher cancel"),
        ("SBATCH job.sh", "dispatcher submit"),
        ("srun --pty bash", "dispatcher run"),
        ("run --gres=gpu:2 x", "--gpus"),
        ("run --request shared x", "nvidia.com/gpu.shared=1"),
        ("run --gpus 1 --request nvidia.com/gpu=2 x", "twice"),
        ("run --nodes 2 x", "--pods"),
        ("run -c4 x", "--cpu"),
        ("jobs --me", "--mine"),
        ("submit --mem 4G x", "dispatcher run"),
        ("run --node gpu[1-4] x", "no ranges"),
        ("run --node a --exclude-node a x", "leaves none"),
    ],
)
def test_a_habit_gets_its_hint(run, typed, advice):
    assert advice in run(*typed.split(), code=2).stderr


def test_a_time_in_place_of_the_program_gets_a_warning(run):
    assert "--time-limit" in run("run", "--detach", "--cpu", 99, "2:00:00", "python").stderr


def test_hints_name_only_commands_and_a_page_that_exist():
    commands = set(root.list_commands(None))
    advice = hints._OF_SCHEDULERS | hints._OF_OTHERS
    assert commands.isdisjoint(advice)
    assert set(re.findall(r"`dispatcher (\w+)", " ".join(advice.values()))) <= commands
    assert read(hints.SLURM_GUIDE.split()[-1]).startswith("# Come from Slurm")


@pytest.mark.parametrize(
    "text", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n"), "#SBATCH -N 2\n", "#SBATCH -N 2\nsrun x\n"]
)
def test_a_batch_script_is_pointed_to_the_guide(run, text):
    assert "come-from-slurm.md" in run("submit", "-", input=text.encode(), code=2).stderr


def test_a_job_files_own_mistake_comes_before_its_directives(run):
    job = "#SBATCH -N 2\nname: x\npodSets: [{command: [x]}]\n"
    assert "have no effect" in run("inspect", "-", input=job).stderr
    assert "unknown key" in run("inspect", "-", input=job + "nonsense: 1\n", code=2).stderr


@pytest.mark.parametrize("key", ["command: [ls]", "image: x", "gpus: 1"])
def test_a_pods_key_at_the_top_is_told_where_it_belongs(run, key):
    told = run("submit", "-", input=f"name: x\n{key}\n", code=2).stderr
    assert "belongs in a pod set" in told and "podSets: [{" in told


def test_apply_says_that_it_ignores_nodes(run):
    fleet = "clusters: [{name: east%s}]"
    assert (
        "ignores the `nodes`"
        in run("apply", "-", input=fleet % ", nodes: [{name: n, resources: {cpu: 9}}]").stderr
    )
    assert run("apply", "-", input=fleet % "").stderr == ""


def test_the_guides_job_file_is_valid(run):
    [job] = re.findall(r"```yaml\n(.*?)```", read("docs/how-to/come-from-slurm.md"), re.DOTALL)
    assert [each["name"] for each in run.json("inspect", "-", input=job)] == [f"train-{n}" for n in range(4)]
