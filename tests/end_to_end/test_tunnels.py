"""`exec`, `run -it` and `port-forward` on local clusters, as users meet them."""

import json
import random
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dispatcher.client import AsyncClient, Client, Conflict, Forbidden, Invalid, NotFound, Scope
from tests.support.live import DISPATCHER, PATIENCE, cluster, is_alive, wait_for
from tests.support.terminal import Terminal, use_a_shell

BYTES = random.Random(0).randbytes(3 * 2**20 + 7)  # more than a window in each direction
# It answers only after the end of the input, so each direction must close by itself.
ECHO_SERVER = """
import socketserver, sys
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read())
socketserver.TCPServer.request_queue_size = 64
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


def start(service, name="job", client=None, **options):
    job = service.job(name, cpu=0, **options)
    job["podSets"][0]["env"] = {"COLOUR": "blue"}
    (client or service.client).submit(job)
    return service.wait_until_running(name, options.get("count", 1))


def sleeper(service, *flags, **variables):
    """An `exec` that is under way, and the process id of its command."""
    command = (*DISPATCHER, "exec", "job", *flags, "--", "sh", "-c", "echo $$; exec sleep 1000")
    process = service.spawn(command, variables)
    return process, int(wait_for(lambda: process.output))


def test_a_command_has_its_pods_variables_and_directory_and_is_audited(service):
    job = start(service, count=2)
    script = "echo $COLOUR $RANK $DISPATCHER_POD_PID; pwd; cat; echo oops >&2; exit 7"
    first, second = (service.client.exec("job", ["sh", "-c", script], pod=pod) for pod in (None, "main-1"))
    assert (first.exit_code, first.stderr, first.pod, second.pod) == (7, b"oops\n", "main-0", "main-1")
    for rank, result in enumerate((first, second)):
        colour, seen_rank, pid, directory = result.stdout.decode().split()
        assert (colour, int(seen_rank), directory) == ("blue", rank, psutil.Process(int(pid)).cwd())
        assert int(pid) in service.starts("job")
    audited = [(d.actor, d.message) for d in service.client.audit(job=job) if d.kind == "exec"]
    assert audited == [("admin", f"main-{n}: sh -c '{script}'") for n in (0, 1)]

    missing = service.client.exec("job", ["no-such-program"])
    assert (missing.exit_code, b"cannot run 'no-such-program'" in missing.stderr) == (127, True)
    assert service.client.exec("job", ["sh", "-c", "kill -TERM $$"]).exit_code == 143
    with pytest.raises(NotFound, match="it has main-0, main-1"):
        service.client.exec("job", ["true"], pod="main-2")
    with pytest.raises(Invalid, match="command"):
        service.client.exec("job", "ls -l")
    assert service.client.get("job").state == "Running"


async def test_bytes_pass_unchanged_in_both_directions(service):
    start(service)
    assert service.client.exec("job", ["cat"], input=BYTES).stdout == BYTES
    async with AsyncClient(service.address, service.admin_token, ca="", insecure=False) as client:
        assert (await client.exec("job", ["sh", "-c", "cat >&2"], input=BYTES)).stderr == BYTES
        assert (await client.exec("job", ["head", "-c", "3"], input=BYTES)).stdout == BYTES[:3]
    command = (*DISPATCHER, "exec", "job", "-i", "--", "sh", "-c", "cat; exit 3")
    done = run_to_end(command, service, input=BYTES)
    assert (done.returncode, done.stdout == BYTES, done.stderr) == (3, True, b"")


def run_to_end(command, service, **options):
    return subprocess.run(command, env=service.environment, capture_output=True, timeout=PATIENCE, **options)


def test_a_reader_that_stalls_stalls_the_command_and_a_closed_pipe_ends_it(service):
    start(service)
    command = (*DISPATCHER, "exec", "job", "--", "sh", "-c", "echo $$; exec cat /dev/zero")
    with subprocess.Popen(command, env=service.environment, stdout=subprocess.PIPE) as process:
        pid, written = int(process.stdout.readline()), [0]

        def stalled():
            service.client.exec("job", ["true"])  # other tunnels are not held up
            written.append(psutil.Process(pid).io_counters().write_chars)
            return written[-1] > 2**20 and len(set(written[-3:])) == 1

        wait_for(stalled, "the command to block")
        assert written[-1] < 2 * 2**20
        process.stdout.close()
        assert process.wait(PATIENCE) == 141
    wait_for(lambda: not is_alive(pid), "the command to be hung up on")


def test_a_command_has_its_pods_secrets_and_uploaded_folder(service, tmp_path):
    (tmp_path / "notes").write_text("uploaded")
    service.client.set_secret("SHELL_KEY", "hush")
    start(service, secrets=["SHELL_KEY"], upload=str(tmp_path))
    assert (
        service.client.exec("job", ["sh", "-c", "echo $SHELL_KEY `cat notes`"]).stdout == b"hush uploaded\n"
    )


def test_what_a_command_leaves_behind_ends_with_the_pod(service):
    start(service)
    daemon = int(service.client.exec("job", ["sh", "-c", "sleep 1000 & echo $!"]).stdout)
    process, pid = sleeper(service)
    assert is_alive(daemon)
    service.finish("job")
    assert process.wait(PATIENCE) == 1
    assert "the pod main-0 has ended" in process.log
    service.wait_until("job", "Succeeded")
    assert not is_alive(daemon) and not is_alive(pid)
    with pytest.raises(Conflict, match="it is Succeeded"):
        service.client.exec("job", ["true"])


def test_only_the_submitter_may_enter_and_revoking_the_token_hangs_up(service):
    tokens = [service.client.create_token(name, Scope(queues=("default",))) for name in ("ada", "bob")]
    ada, bob = (Client(service.address, token, ca="", insecure=False) for token in tokens)
    with ada, bob:
        job = start(service, client=ada)
        with pytest.raises(Forbidden, match="belongs to 'ada'"):
            bob.exec("job", ["true"])
    process, pid = sleeper(service, DISPATCHER_TOKEN=tokens[0])
    service.client.revoke_token("ada")
    assert process.wait(PATIENCE) == 1 and "revoked" in process.log
    wait_for(lambda: not is_alive(pid), "the command to be hung up on")
    assert [d.actor for d in service.client.audit(job=job) if d.kind == "exec"] == ["ada"]


def test_run_it_gives_a_terminal_and_the_job_ends_as_the_shell_does(service):
    with Terminal(service, "run", "-it", "--name", "shell", "--", "sh") as terminal:
        terminal.expect(r"[#$] ")
        use_a_shell(terminal)
        terminal.type("echo $TERM; exit 5\n")
        terminal.expect("vt220")
        assert terminal.finish() == 5
    job = service.client.get("shell")
    assert (job.state, job.message) == ("Failed", "its command exited with code 5")
    assert job.spec.pod_sets[0].command == ("sh",)


def test_run_it_takes_piped_input_and_a_bare_shell_says_why_it_ended(service):
    done = service.run("run", "-it", "--name", "piped", "--", "sh", input="echo $RANK\n")
    assert (done.stdout, service.client.get("piped").state) == ("0\n", "Succeeded")
    with pytest.raises(Conflict, match="it is interactive"):
        service.client.rerun("piped")
    assert "`dispatcher run -it`" in service.run("run", "--", "sh").stderr


def test_run_it_says_that_it_is_in_another_directory_and_that_outputs_were_left_out(service):
    (service.folder / "laptop").mkdir()
    service.client.cordon("east")
    script = f"cd laptop && exec {shlex.join(DISPATCHER)} run -i --cluster east -- true"
    process = service.spawn(("sh", "-c", script), {})
    wait_for(lambda: "is waiting" in process.log)
    (service.folder / "laptop").rename(service.folder / "elsewhere")
    service.client.uncordon("east")
    assert process.wait(PATIENCE) == 0 and "has no directory" in process.log
    done = service.run("run", "-i", "--output-path", "out", "--", "ln", "-s", "/", "out")
    assert "'out' is a link that leads out" in done.stderr


def test_run_it_ends_at_once_where_agents_refuse_tunnels(fresh):
    fresh.serve()
    fresh.agent(cluster("east"), "--no-exec")
    assert "without --no-exec" in fresh.run("run", "-it", "--", "sh", code=1).stderr
    assert fresh.client.get("sh").state == "Cancelled"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_job_of_a_client_that_has_gone_is_cancelled(service, number):
    with Terminal(service, "run", "-it", "--name", "left", "--", "sh") as terminal:
        terminal.expect(r"[#$] ")
        terminal.process.send_signal(number)
        assert number == signal.SIGKILL or terminal.finish() == 143
        service.wait_until("left", "Cancelled")


def test_a_shell_is_told_of_its_jobs_time_limit(service):
    with Terminal(service, "run", "-it", "--name", "timed", "--time-limit", "2s", "--", "sh") as terminal:
        assert terminal.finish() == 1
        terminal.expect("it reached its time limit")
    assert service.wait_until("timed", "Failed").reason == "TimeLimit"


def forward(service, port):
    process = service.start("port-forward", "job", f"0:{port}", "-o", "json")
    host, _, local = json.loads(wait_for(lambda: process.output))["address"].partition(":")
    assert host == "127.0.0.1"
    return process, (host, int(local))


def exchange(address, data):
    with socket.create_connection(address, PATIENCE) as connection, connection.makefile("rb") as answer:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return answer.read()


def test_a_forwarded_port_carries_many_connections_until_the_job_ends(service):
    job = service.job("job")
    job["podSets"][0]["command"] = [sys.executable, "-c", ECHO_SERVER]
    [job] = service.client.submit(job)
    port = int(next(chunk.data for chunk in service.client.logs(job, follow=True) if chunk.data))
    process, address = forward(service, port)
    messages = [BYTES, *(BYTES[n : 1000 * n] for n in range(20))]
    with ThreadPoolExecutor(len(messages)) as pool:
        assert list(pool.map(lambda data: exchange(address, data) == data, messages)) == [True] * 21
    audited = [d.message for d in service.client.audit(job=job) if d.kind == "port-forward"]
    assert audited == [f"main-0: port {port}"]
    service.client.cancel(job)
    assert process.wait(PATIENCE) == 1
    assert process.log == "Error: the pod main-0 has ended: cancelled by admin\n"


def test_a_port_of_the_machine_that_is_not_the_pods_is_out_of_reach(service):
    start(service)
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        process, address = forward(service, neighbour.getsockname()[1])
        assert exchange(address, b"") == b""
        wait_for(lambda: "nothing in the pod main-0 listens on port" in process.log)
        neighbour.setblocking(False)
        with pytest.raises(BlockingIOError):
            neighbour.accept()
    assert process.stop(signal.SIGINT) == 130


def test_a_command_ends_with_its_agent_or_the_dispatcher_and_the_pod_can_be_entered_again(fresh):
    fresh.serve()
    agent = fresh.agent(cluster("east"))
    start(fresh)
    process, pid = sleeper(fresh)
    agent.stop(signal.SIGKILL)
    assert process.wait(PATIENCE) == 1 and "the agent of the cluster 'east' has ended" in process.log
    wait_for(lambda: not is_alive(pid), "the command to be hung up on")

    fresh.agent(cluster("east"))
    with Terminal(fresh, "exec", "job", "-it", "--", "sh") as terminal:
        terminal.type("echo $COLOUR $$\n")
        pid = int(terminal.expect(r"blue (\d+)\r")[1])
        fresh.dispatcher.stop(signal.SIGKILL)
        assert terminal.finish() == 3
        terminal.expect("the connection to the dispatcher has ended")
    wait_for(lambda: not is_alive(pid), "the shell to be hung up on")
    assert fresh.live_pods("job")
