"""Real Redis, Temporal and S3 servers, on loopback only.

python tests/support/services.py install    puts them under .services/
python tests/support/services.py start      runs them until Ctrl-C
"""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

PREFIX = Path(__file__).resolve().parents[2] / ".services"
PACKAGES = ("redis-server==8.8.0", "temporalio-cli==1.7.0", "seaweedfs==4.18")
LOOPBACK = "127.0.0.1"
START_S = 120

_given_ports = set()


def install():
    """Does nothing if these versions are there."""
    mark, wanted = PREFIX / "installed", " ".join(PACKAGES)
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if mark.exists() and mark.read_text() == wanted:
            return
        shutil.rmtree(PREFIX, ignore_errors=True)
        if shutil.which("micromamba"):
            command = ["micromamba", "create", "-qy", "-p", PREFIX, "--override-channels", "-c", "conda-forge"]
            subprocess.run([*command, *PACKAGES], check=True)
        else:
            subprocess.run([sys.executable, __file__, "rattler", PREFIX], check=True)
        mark.write_text(wanted)


async def _install_with_rattler(prefix):
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
    os._exit(0)  # rattler's threads may still call into Python while it shuts down


def free_port():
    """One below the range that outgoing connections draw from, so that it stays free over a restart."""
    while True:
        port = 15_000 + int.from_bytes(os.urandom(2)) % 15_000
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


class Server:
    """A context manager. It can be killed and started again, with its data."""

    def __init__(self, folder, port=None):
        self.folder, self.port = Path(folder), port or free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.process = None

    def start(self):
        install()
        program, *arguments = map(str, self.command())
        env = {"HOME": str(self.folder), "LANG": "C", "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        log = self.folder / "log"
        with log.open("ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.process = subprocess.Popen([PREFIX / "bin" / program, *arguments], cwd=self.folder, env=env, **streams)
        deadline = time.monotonic() + START_S
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"{program} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.05)
        return self

    def _answers(self):
        with suppress(OSError), socket.create_connection((LOOPBACK, self.port), 5) as connection:
            return self.is_ready(connection)
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Redis(Server):
    def __init__(self, folder, port=None, **settings):
        super().__init__(folder, port)
        self.settings = {"appendonly": "yes", "appendfsync": "always", "save": "", **settings}
        self.url = f"redis://{LOOPBACK}:{self.port}"

    def command(self):
        words = ([f"--{name.replace('_', '-')}", *value.split(" ")] for name, value in self.settings.items())
        return ["redis-server", "--bind", LOOPBACK, "--port", self.port, *chain(*words)]

    def is_ready(self, connection):
        connection.sendall(b"PING\r\n")
        return connection.recv(100).startswith((b"+PONG", b"-NOAUTH"))


class RedisPair(ExitStack):
    """A primary and its replica behind one address. After a failover, open connections stay with the old primary."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.primary, self.replica = (Redis(folder / name, repl_diskless_sync_delay="0", **settings) for name in "ab")

    def __enter__(self):
        self.enter_context(self.primary)
        self.enter_context(self.replica)
        self._client(self.replica).replicaof(LOOPBACK, self.primary.port)
        self._settle()
        front = self.enter_context(socket.create_server((LOOPBACK, 0)))
        self.callback(front.shutdown, socket.SHUT_RDWR)
        self.url = f"redis://{LOOPBACK}:{front.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(front,), daemon=True).start()
        return self

    def fail_over(self):
        self._client(self.primary).execute_command("FAILOVER")
        self.primary, self.replica = self.replica, self.primary
        self._settle()

    def _client(self, server):
        import redis

        return self.enter_context(redis.Redis(LOOPBACK, server.port))

    def _settle(self):
        client, deadline = self._client(self.primary), time.monotonic() + START_S
        while (info := client.info("replication"))["role"] != "master" or "'online'" not in str(info.get("slave0")):
            assert time.monotonic() < deadline, "the replica never followed"
            time.sleep(0.02)

    def _accept(self, front):
        with suppress(OSError):
            while True:
                near = self.enter_context(front.accept()[0])
                far = self.enter_context(socket.create_connection((LOOPBACK, self.primary.port)))
                threading.Thread(target=self._copy, args=(near, far), daemon=True).start()
                threading.Thread(target=self._copy, args=(far, near), daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Temporal(Server):
    @property
    def address(self):
        return f"{LOOPBACK}:{self.port}"

    def command(self):
        return ["temporal", "server", "start-dev", "--ip", LOOPBACK, "--port", self.port, "--headless"]

    def is_ready(self, connection):
        return b"Metrics:" in (self.folder / "log").read_bytes()


class S3(Server):
    BUCKET, KEY_ID, SECRET = "blobs", "local-key-id", "local-secret-key"

    @property
    def env(self):
        """With explicit credentials, no client asks a metadata address for any."""
        return {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.port}",
            "AWS_ACCESS_KEY_ID": self.KEY_ID,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def command(self):
        credentials = [{"accessKey": self.KEY_ID, "secretKey": self.SECRET}]
        identity = {"name": "local", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")}
        ports |= {"s3.port": self.port, "s3.port.grpc": free_port(), "s3.port.iceberg": 0}
        self._ports = ports
        return [
            *("weed", "server", "-s3", "-s3.config=s3.json", f"-dir={self.folder}", "-master.telemetry=false"),
            *(f"-{flag}={LOOPBACK}" for flag in ("ip", "ip.bind", "s3.ip.bind")),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]

    def is_ready(self, connection):
        """A bucket is a folder of the filer."""
        with socket.create_connection((LOOPBACK, self._ports["filer.port"]), 5) as filer:
            filer.sendall(f"POST /buckets/{self.BUCKET}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n".encode())
            return filer.recv(100)[9:12] in (b"201", b"409")

    def kill(self):
        super().kill()
        for part in ("master", "volume", "filer", "s3"):  # it puts these sockets there, whatever it is told
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def start():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        redis = stack.enter_context(Redis(f"{folder}/redis"))
        temporal = stack.enter_context(Temporal(f"{folder}/temporal"))
        s3 = stack.enter_context(S3(f"{folder}/s3"))
        env = {"AGENTCTL_STORE": redis.url, "AGENTCTL_TEMPORAL": temporal.address}
        for name, value in (env | {"AGENTCTL_BLOBS": f"s3://{s3.BUCKET}"} | s3.env).items():
            print(f"export {name}={value}")
        print("# Ctrl-C stops the servers and deletes their data.", flush=True)
        signal.pause()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install"]:
            install()
        case ["start"]:
            start()
        case ["rattler", prefix]:
            asyncio.run(_install_with_rattler(prefix))
        case _:
            sys.exit(__doc__)
