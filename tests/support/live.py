"""A dispatcher and its agents as real processes, on free loopback ports and in a home of their own.

with LiveService(tmp_path) as service:
    service.up({"clusters": [cluster("east", cpu=2)]})
    service.client.submit(service.job("train"))
    service.wait_until_running("train")
    service.finish("train")
    assert service.json("wait", "train")[0]["state"] == "Succeeded"
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from dispatcher.client import Client, Scope

DISPATCHER = (sys.executable, "-m", "dispatcher")
PATIENCE = 40

_MARKER = "TEST_SERVICE_FOLDER"  # pods inherit it, which is how they are found
# A pod notes its process id as it starts, and runs until its job's gate opens.
GATED = 'echo $$$$ >> "$0/starts/$1"; until [ -e "$0/gates/$1" ]; do sleep 0.05; done'


def cluster(name, cpu=2, nodes=1, **options):
    """An entry of a fleet file."""
    return {"name": name, "nodes": [{"name": "node", "count": nodes, "resources": {"cpu": cpu}}], **options}


def wait_for(condition, what="a condition"):
    """Returns the first true value of `condition()`."""
    give_up_at = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@contextmanager
def closed_address():
    """A loopback address that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def health(dispatcher):
    """What a dispatcher's /healthz says, without TLS."""
    with closing(http.client.HTTPConnection(dispatcher.ready["web"], timeout=PATIENCE)) as connection:
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        return response.status, response.read().decode().strip()


def _addresses(listen):
    return "--listen", listen, "--web", "127.0.0.1:0", "-o", "json"


class Process(subprocess.Popen):
    """A command in the background, in a process group of its own, as a shell would start it."""

    def __init__(self, command, folder, name, environment):
        self._files = folder / f"{name}.out", folder / f"{name}.err"
        with self._files[0].open("wb") as stdout, self._files[1].open("wb") as stderr:
            super().__init__(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._files[0].read_text()

    @property
    def log(self):
        return self._files[1].read_text()

    def stop(self, number=signal.SIGTERM):
        """Signals its whole group, as a terminal does, and returns its exit code."""
        os.killpg(self.pid, number)
        return self.wait(PATIENCE)

    def freeze(self):
        """Returns once every thread has stopped, since some may run on for a while after the signal."""
        self.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)


class LiveService:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.home = self.folder / "home"
        self.address = self.web = self.admin_token = self.client = self.dispatcher = None
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("DISPATCHER_")},
            "DISPATCHER_HOME": str(self.home),
            _MARKER: str(self.folder),
        }
        self._started = []
        for name in ("starts", "gates"):
            (self.folder / name).mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.client:
            self.client.close()
        for process in self._started:
            process.kill()
            process.wait()
            print(f"--- {' '.join(process.args[2:])}\n{process.log[-4000:]}")  # shown if the test failed
        wait_for(self._kill_the_rest, "the last processes to die")

    # Starting things.

    def serve(self, *flags):
        """Starts a dispatcher and waits until it is ready. A later one takes the same address."""
        return self._start_dispatcher("serve", *flags)

    def up(self, fleet=None, *flags):
        files = [] if fleet is None else [self.write("fleet.yaml", fleet)]
        return self._start_dispatcher("up", *files, *flags)

    def standby(self):
        """Starts a second dispatcher. `client`, and whatever is started later, is given both addresses."""
        process = self._ready(self.start("serve", *_addresses("127.0.0.1:0")))
        both = self.environment["DISPATCHER_ADDRESS"] = f"{self.address},{process.ready['address']}"
        self.client.close()
        self.client = Client(both, self.admin_token, ca="", insecure=False)
        return process

    def agent(self, entry, *flags):
        """Starts an agent for a fleet file's cluster, with a token of its own, and waits for it."""
        process = self.start_agent(entry, *flags)
        self.wait_until_connected(entry["name"])
        return process

    def start_agent(self, entry, *flags, **variables):
        name, number = entry["name"], len(self._started)
        token = self.client.create_token(f"agent-{number}", Scope(cluster=name))
        fleet = self.write(f"agent-{number}.yaml", {"clusters": [entry]})
        command = (sys.executable, "-m", "agent", "--cluster", name, "--local", fleet, *flags)
        return self.spawn(command, {"DISPATCHER_TOKEN": token, **variables})

    def machine(self, entry, node, *flags, **variables):
        """Starts the agent of one node of a fleet file's cluster, and waits for it."""
        process = self.start_agent(entry, "--node", node, *flags, **variables)
        wait_for(lambda: "connected to" in process.log, f"{node} to connect")
        self.wait_until_node(node, "ready")
        return process

    def wait_until_node(self, node, state):
        wait_for(
            lambda: [each.state for each in self.client.nodes(node=node)] == [state], f"{node} to be {state}"
        )

    def start(self, *arguments):
        """Runs a `dispatcher` command in the background."""
        return self.spawn((*DISPATCHER, *map(str, arguments)), {})

    # Commands.

    def run(self, *arguments, code=0, input="", **variables):
        """Runs a `dispatcher` command, and checks its exit code and that it shows no traceback."""
        # With no address of ours, a client would dial the default one.
        assert self.address or arguments[0] in ("up", "serve") or "--database" in arguments
        done = self._complete((*DISPATCHER, *map(str, arguments)), input, variables)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "-o", "json", **options).stdout)

    def on_terminal(self, *arguments, meanwhile=lambda screen: None):
        """Runs a `dispatcher` command on a terminal, and returns its exit code and what it wrote there."""
        assert self.address
        ours, theirs = os.openpty()
        environment = {**self.environment, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "200"}
        streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
        process = subprocess.Popen((*DISPATCHER, *arguments), cwd=self.folder, env=environment, **streams)
        os.close(theirs)
        screen = b""
        # Reading fails, and does not merely end, once the command has gone.
        with (
            os.fdopen(ours, "rb", buffering=0) as terminal,
            suppress(OSError),
        ):
            while written := terminal.read(65_536):
                screen += written
                meanwhile(screen)
        return process.wait(PATIENCE), screen

    def shell(self, script):
        """Runs commands as a user types them, stopping at the first that fails, and returns their output."""
        assert self.address
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        done = self._complete(("sh", "-ec", script), "", {"PATH": path})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write(self, name, content):
        """Saves text as it is, or anything else as JSON, and returns the path."""
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return str(path)

    # Jobs.

    def job(self, name, cpu=1, count=1, script=GATED, **options):
        """A job whose pods run `script`, which by default runs until `finish(name)`."""
        command = ["sh", "-c", script, str(self.folder), name]
        pods = {"name": "main", "count": count, "requests": {"cpu": cpu}, "command": command}
        return {"name": name, "podSets": [pods], **options}

    def finish(self, *names):
        for name in names:
            (self.folder / "gates" / name).touch()

    def starts(self, name):
        """The process id of every pod of a gated job that ever started."""
        file = self.folder / "starts" / name
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    def live_pods(self, name):
        return [pid for pid in self.starts(name) if is_alive(pid)]

    def wait_until(self, job, state, reason=None):
        def reached():
            found = self.client.get(job)
            assert found.state == state or not found.state.final, found
            return found.state == state and reason in (None, found.reason) and found

        return wait_for(reached, f"{job} to be {state} ({reason})")

    def wait_until_running(self, name, pods=1):
        """Until the dispatcher says so, and exactly that many processes of the gated job are there."""
        wait_for(lambda: len(self.live_pods(name)) == pods, f"{name} to have {pods} pods")
        return self.wait_until(name, "Running")

    def wait_until_connected(self, *names):
        def connected():
            return {status.cluster.spec.name for status in self.client.clusters() if status.connected}

        wait_for(lambda: connected() >= set(names), f"{names} to connect")

    def wait_until_forgotten(self, left=0):
        """Until agents keep records of only that many attempts. They have stored the logs of the others."""
        wait_for(
            lambda: len(list(self.home.glob("clusters/*/attempts/*"))) == left, "attempts to be forgotten"
        )

    def clear(self):
        """Cancels every job and waits for it, so that the next test finds the fleet idle."""
        live = self.client.jobs()
        self.client.cancel(live, check=False)
        self.client.wait(live, timeout=PATIENCE)
        for file in [*self.folder.glob("starts/*"), *self.folder.glob("gates/*")]:
            file.unlink()

    # Processes.

    def processes(self):
        """Every live process of this service: dispatchers, agents, supervisors and pods."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if is_alive(process.pid) and self._owns(process):
                    found.append(process)
        return found

    def _owns(self, process):
        if "agent.local.supervisor" in " ".join(process.cmdline()):  # it inherits no variables
            return any(Path(file.path).is_relative_to(self.home) for file in process.open_files())
        return process.environ().get(_MARKER) == str(self.folder)

    def _kill_the_rest(self):
        processes = self.processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return not processes

    def _complete(self, command, input, variables):
        return subprocess.run(
            command,
            cwd=self.folder,
            env={**self.environment, **variables},
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def spawn(self, command, variables):
        name = f"process-{len(self._started)}"
        self._started.append(Process(command, self.folder, name, {**self.environment, **variables}))
        return self._started[-1]

    def _ready(self, process):
        wait_for(lambda: process.output.endswith("\n") or process.poll() is not None, "the dispatcher")
        assert process.poll() is None, process.log
        process.ready = json.loads(process.output)
        return process

    def _start_dispatcher(self, *arguments):
        process = self._ready(self.start(*arguments, *_addresses(self.address or "127.0.0.1:0")))
        self.dispatcher, self.address, self.web = process, process.ready["address"], process.ready["web"]
        self.environment["DISPATCHER_ADDRESS"] = self.address
        self.admin_token = (self.home / "token").read_text().strip()
        ca = self.environment.get("DISPATCHER_CA", "")
        self.client = self.client or Client(self.address, self.admin_token, ca=ca, insecure=False)
        return process
