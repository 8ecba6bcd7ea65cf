"""Confines the calling process, and all that it starts, for good. Linux only; needs no privilege.

Three layers, each for what the others can't do:

    namespaces   All is read-only but the writable folders, empty folders cover the hidden ones, and the only
                 network is a loopback for the session. Not every machine allows this layer.
    Landlock     No writes outside, devices included; no reading of what is hidden; no reaching other processes.
    seccomp      No socket of a kind that the other layers can't keep inside.
"""

import ctypes
import errno
import fcntl
import marshal
import os
import socket
import struct
import sys
from contextlib import suppress

from agentctl_shell.process import process_tree

_libc = ctypes.CDLL(None, use_errno=True)

# Newer system calls have one number on every architecture.
_IO_URING_SETUP, _MOUNT_SETATTR, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 425, 442, 444, 445, 446
# For each machine: its AUDIT_ARCH, and the numbers of socket and socketpair.
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}

_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION_3 = 22, 2, 38, 0x20080522
_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
_NS_GET_USERNS, _SIOCSIFFLAGS, _IFF_UP = 0xB701, 0x8914, 1
_MS_RDONLY, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 0x1000, 0x4000, 0x40000
_AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = -100, 0x8000, 1
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK, _SOCK_STREAM, _SOCK_SEQPACKET = 1, 2, 10, 16, 1, 5

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REFER, _TRUNCATE = 1, 2, 4, 8, 1 << 13, 1 << 14
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RESOLVE_UNIX = 1 << 16
_SCOPE_ABSTRACT_UNIX, _SCOPE_SIGNAL = 1, 2
_UNIX_VERSION = 9  # from this version on, Landlock refuses the Unix sockets that were made outside
_WRITABLE_DEVICES = (b"/dev/null", b"/dev/zero", b"/dev/full")


def confine(
    temporary: bytes,
    mount_point: bytes | None,
    writable: list[bytes],
    hidden: list[bytes],
    protected: list[bytes],
    network: bool,
    servers: list[str],
) -> None:
    """All paths are resolved. With no `mount_point`, no namespace is used. Raises OSError if any part fails.

    `servers` has the "PID BIRTH" of the session's background commands, whose loopback this process is to share.
    """
    version = _syscall("Landlock (Linux 5.13 or later)", _CREATE_RULESET, None, 0, 1)
    writable = [*writable, mount_point or temporary]
    if mount_point:
        has_joined = not network and any(map(_join_network, servers))
        _mount(temporary, mount_point, writable, hidden, protected)
        network = network or has_joined or _isolate_network()
        writable += _private_terminals()
    elif version < 3:  # It could not stop a truncation.
        raise OSError(errno.ENOSYS, "without user namespaces, Landlock needs Linux 6.2 or later")
    _check("prctl", _libc.prctl(_PR_SET_NO_NEW_PRIVS, *_words(1, 0, 0, 0)))
    _landlock(version, writable, [] if mount_point else hidden)
    _seccomp(internet=network, unix=version >= _UNIX_VERSION)
    # With no_new_privs, not even root gets its capabilities back at exec.
    _check("capset", _libc.capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)))


def _words(*values: int | bytes | None) -> list[object]:
    return [ctypes.c_long(value) if isinstance(value, int) else value for value in values]


def _check(what: str, returned: int) -> int:
    if returned < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")
    return returned


def _syscall(what: str, *arguments: int | bytes | None) -> int:
    return _check(what, _libc.syscall(*_words(*arguments)))


def _is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


def _mount(
    temporary: bytes, mount_point: bytes, writable: list[bytes], hidden: list[bytes], protected: list[bytes]
) -> None:
    def can_change(path: bytes) -> bool:
        return any(_is_within(path, folder) for folder in writable)

    for path in hidden:
        if can_change(path) and not os.path.exists(path):  # Otherwise the command could plant it.
            os.makedirs(path, 0o700, exist_ok=True)
    _enter_namespace()
    _bind(mount_point, temporary)
    guarded = [path for path in (*hidden, *protected) if os.path.exists(path)]
    # A mount point can't be renamed, so no folder above a guarded path can carry it out from under its cover.
    pinned = {parent for path in guarded for parent in _parents(path) if can_change(parent)}
    folders = [path for path in sorted({*writable, *pinned}) if os.path.exists(path)]
    for folder in folders:
        _bind(folder)
    if b"/" not in writable:
        _set_read_only(b"/", True)
        for folder in folders:
            _make_writable(folder)
    for path in filter(os.path.exists, protected):
        _bind(path)
        _set_read_only(path, True)
    for path in filter(os.path.exists, hidden):  # lazily: an earlier cover may have hidden this one too
        if os.path.isdir(path):
            _check("mount", _libc.mount(*_words(b"tmpfs", path, b"tmpfs", _MS_RDONLY, b"mode=000")))
        else:
            _bind(path, b"/dev/null")


def _parents(path: bytes) -> list[bytes]:
    parent = os.path.dirname(path)
    return [] if parent == b"/" else [parent, *_parents(parent)]


def _enter_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _check("unshare", _libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    _check("mount", _libc.mount(*_words(None, b"/", None, _MS_REC | _MS_PRIVATE, None)))


def _join_network(server: str) -> bool:
    """Enter the private network of that process. False if it is gone, or has none."""
    pid, _, born = server.partition(" ")
    try:
        with open(f"/proc/{int(pid)}/ns/net", "rb") as network:
            is_private = not os.path.samestat(os.fstat(network.fileno()), os.stat("/proc/self/ns/net"))
            if not is_private or not born or process_tree.birth(int(pid)) != born:
                return False
            with open(fcntl.ioctl(network, _NS_GET_USERNS), "rb") as owner:
                _check("setns", _libc.setns(owner.fileno(), _CLONE_NEWUSER))
            _check("setns", _libc.setns(network.fileno(), _CLONE_NEWNET))
    except (OSError, ValueError):
        return False
    return True


def _private_terminals() -> list[bytes]:
    """Cover the user's terminals with a new, empty set, from which a test may take some. Returns the paths to allow."""
    failed = _libc.mount(*_words(b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=666"))
    return [] if failed else [b"/dev/pts", b"/dev/ptmx"]


def _isolate_network() -> bool:
    """Leave the machine's network for a new one that has only a loopback. False if that is not allowed."""
    if _libc.unshare(_CLONE_NEWNET) < 0:
        return False
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return True


def _bind(path: bytes, source: bytes | None = None) -> None:
    _check("mount", _libc.mount(*_words(source or path, path, None, _MS_BIND | _MS_REC, None)))


def _set_read_only(path: bytes, read_only: bool, flags: int = _AT_RECURSIVE) -> None:
    set_and_clear = (_MOUNT_ATTR_RDONLY, 0) if read_only else (0, _MOUNT_ATTR_RDONLY)
    attributes = struct.pack("4Q", *set_and_clear, 0, 0)
    _syscall("mount_setattr", _MOUNT_SETATTR, _AT_FDCWD, path, flags, attributes, len(attributes))


def _make_writable(folder: bytes) -> None:
    for flags in (_AT_RECURSIVE, 0):
        try:
            return _set_read_only(folder, False, flags)
        except PermissionError:  # it, or a mount inside it, was read-only to begin with
            continue
    return None


def _landlock(version: int, writable: list[bytes], hidden: list[bytes]) -> None:
    rights = (_REFER - 1) | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    handled = rights | (_RESOLVE_UNIX if version >= _UNIX_VERSION else 0)
    attributes = struct.pack("3Q", handled, 0, _SCOPE_SIGNAL | _SCOPE_ABSTRACT_UNIX if version >= 6 else 0)
    ruleset = _syscall("Landlock", _CREATE_RULESET, attributes, len(attributes), 0)
    for path in _all_but(hidden, b"/"):
        _allow(ruleset, path, _READ)
    for path in (*writable, *_WRITABLE_DEVICES):
        _allow(ruleset, path, rights)
    if os.path.isfile(b"/proc/self/fd/0"):  # a program's input lies in a hidden folder, and it may open /dev/stdin
        _allow(ruleset, b"/proc/self/fd/0", _READ_FILE)
    _syscall("Landlock", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _all_but(hidden: list[bytes], path: bytes) -> list[bytes]:
    """Landlock can only allow, so a folder is hidden by allowing its siblings, and those of each folder above it."""
    if path in hidden or os.path.islink(path):
        return []
    if not any(_is_within(each, path) for each in hidden):
        return [path]
    try:
        names = os.listdir(path)
    except OSError:
        return []
    return [found for name in names for found in _all_but(hidden, os.path.join(path, name))]


def _allow(ruleset: int, path: bytes, rights: int) -> None:
    try:
        fd = os.open(path, getattr(os, "O_PATH", 0))
    except OSError:  # what can't be reached needs no rule
        return
    try:
        rule = struct.pack("=Qi", rights if os.path.isdir(fd) else rights & _FILE_RIGHTS, fd)
        _syscall("Landlock", _ADD_RULE, ruleset, 1, rule, 0)
    finally:
        os.close(fd)


def _seccomp(internet: bool, unix: bool) -> None:
    """Behind Unix sockets are Docker, D-Bus and SSH agents, so they are allowed only where Landlock can guard them."""
    if os.uname().machine not in _MACHINES or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, "the sandbox needs a 64-bit Python on x86_64 or aarch64")
    architecture, socket_call, socketpair_call = _MACHINES[os.uname().machine]

    def op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, if_true, if_false, value)

    def when(value: int, *then: bytes) -> list[bytes]:
        return [op(equals, value, 0, len(then)), *then]

    def allow_only(*values: int) -> list[bytes]:
        return [*(step for value in values for step in when(value, allow)), refuse]

    load, mask, equals, at_least, answer = 0x20, 0x54, 0x15, 0x35, 0x06
    number, arch, first_argument, second_argument = 0, 4, 16, 24
    allow, refuse = op(answer, 0x7FFF0000), op(answer, 0x50000 | errno.EACCES)
    families = ((_AF_INET, _AF_INET6, _AF_NETLINK) if internet else ()) + ((_AF_UNIX,) if unix else ())
    program = [
        # The 32-bit and x32 calling conventions have other numbers for the same calls.
        *(op(load, arch), op(equals, architecture, 1, 0), refuse),
        *(op(load, number), op(at_least, 0x40000000, 0, 1), refuse),
        *when(_IO_URING_SETUP, refuse),  # it can open sockets unseen
        *when(socket_call, op(load, first_argument), *allow_only(*families)),
        # One of a pair of datagram sockets can send to any address.
        *when(socketpair_call, op(load, second_argument), op(mask, 0xF), *allow_only(_SOCK_STREAM, _SOCK_SEQPACKET)),
        allow,
    ]
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _check("seccomp", _libc.prctl(_PR_SET_SECCOMP, *_words(_SECCOMP_MODE_FILTER, header, 0, 0)))


def main() -> None:
    """The probe: apply the plan on stdin, and see that each layer bites."""
    plan = marshal.loads(sys.stdin.buffer.read())
    os.chdir(plan["temporary"])
    os.mkdir("inside")
    # The temporary folder may lie in the workspace, and then there is no outside to try.
    has_outside = not any(_is_within(plan["temporary"], folder) for folder in plan["writable"])
    inside = os.path.join(plan["temporary"], b"inside")
    with socket.create_server("socket", family=socket.AF_UNIX):
        try:
            confine(**plan | {"temporary": inside})
            os.mkdir(os.path.join(plan["mount_point"] or inside, b"allowed"))
        except OSError as error:
            sys.exit(error.strerror)
        if has_outside and _libc.mkdir(b"outside", 0o700) == 0:
            sys.exit("a write outside the sandbox went through")
        with suppress(OSError), socket.socket(socket.AF_UNIX) as client:
            client.connect("socket")
            sys.exit("a socket outside the sandbox could be reached")
