"""Makes .venv and installs Assay and its tools there, then runs the command. It needs only the standard library."""

import ctypes
import hashlib
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
LOCKS = {"": ["requirements.lock"], "[dev]": ["requirements.lock", "requirements-dev.lock"]}

TORCH = "torch==2.13.0"

BROWSERS = ("chromium", "chromium-browser", "google-chrome")

# What the wheels load from the system, with its package on Debian and on Fedora.
LIBRARIES = {
    "libstdc++.so.6": ("libstdc++6", "libstdc++"),
    "libgcc_s.so.1": ("libgcc-s1", "libgcc"),
    "libz.so.1": ("zlib1g", "zlib"),
}


class SetupError(Exception):
    pass


def say(line: str) -> None:
    print(f"[set-up] {line}", file=sys.stderr, flush=True)


def attempt(command: list[str]) -> str | None:
    """Runs a command, and shows that it is still going. Returns the end of its output if it fails."""
    started = time.monotonic()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=15)
            except subprocess.TimeoutExpired:
                say(f"  still going, after {time.monotonic() - started:.0f} s")
            else:
                return "\n".join(output.splitlines()[-15:]) if process.returncode else None


def require(command: list[str], failure: str) -> None:
    if (output := attempt(command)) is not None:
        raise SetupError(f"{failure}\n{output}")


def loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def missing_build_tools(is_fedora: bool) -> list[str]:
    """What pip lacks to compile fastecdsa, which libp2p needs and which has no wheel for Linux."""
    missing = []
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        missing.append("python3-devel" if is_fedora else f"python3.{sys.version_info.minor}-dev")
    compiler = shutil.which("gcc")

    def finds(header: str) -> bool:
        return compiler is not None and attempt([compiler, "-E", "-include", header, "-x", "c", os.devnull]) is None

    if not finds("stdlib.h"):
        missing += ["gcc", "glibc-devel" if is_fedora else "libc6-dev"]
    if not finds("gmp.h"):
        missing.append("gmp-devel" if is_fedora else "libgmp-dev")
    return missing


def package_manager() -> str | None:
    return next(filter(shutil.which, ("apt-get", "dnf")), None)


def missing_packages() -> list[str]:
    manager = package_manager()
    missing = [names[manager == "dnf"] for library, names in LIBRARIES.items() if not loads(library)]
    if not importlib.util.find_spec("ensurepip"):
        missing.append("python3-pip" if manager == "dnf" else f"python3.{sys.version_info.minor}-venv")
    if not any(VENV.glob("lib/*/site-packages/fastecdsa")):
        missing += missing_build_tools(manager == "dnf")
    return missing


def install_system_packages(missing: list[str]) -> None:
    if not missing:
        return
    manager = package_manager()
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if manager and (not sudo or (shutil.which("sudo") and attempt([*sudo, "true"]) is None)):
        say(f"Installing {', '.join(missing)}")
        if manager == "apt-get":
            attempt([*sudo, manager, "update"])
        if attempt([*sudo, manager, "install", "-y", *missing]) is None:
            return
    command = f"sudo {manager or 'apt-get'} install {' '.join(missing)}"
    raise SetupError(f"this system lacks {', '.join(missing)}. Run `{command}` or its like, then try again")


def install_torch(pip: list[str]) -> None:
    has_gpu = shutil.which("nvidia-smi") is not None and attempt(["nvidia-smi", "-L"]) is None
    # On Linux the default build brings gigabytes of CUDA libraries.
    if sys.platform == "linux" and not has_gpu:
        say("Installing PyTorch, for the CPU")
        index = os.environ.get("ASSAY_TORCH_INDEX")
        if attempt([*pip, *(["--index-url", index] if index else []), f"{TORCH}+cpu"]) is None:
            return
        say("pip finds no CPU build, so the default one stands in, at some 3 GB")
        say("To save that, stop now and set ASSAY_TORCH_INDEX to the CPU index that PyTorch's install page names")
    else:
        say("Installing PyTorch")
    require([*pip, TORCH], "PyTorch could not be installed. Check the network and the disk, then try again")


def check_platform() -> None:
    """Before anything is downloaded. The package has the rule, as it is also installed without this script."""
    if fault := runpy.run_path(str(ROOT / "client" / "assay" / "localnet" / "platforms.py"))["platform_fault"]():
        raise SetupError(fault)


def install_locked(pip: list[str], locks: list[Path]) -> None:
    if os.environ.get("ASSAY_UNLOCKED") == "1":
        say("ASSAY_UNLOCKED is set, so the latest versions that fit stand in for the tested ones")
        return
    say("Installing the locked libraries")
    failure = "the locked libraries could not be installed. Check the network and the disk, then try again. "
    failure += "If this Python or system has no build of one, ASSAY_UNLOCKED=1 takes the latest that fit, unchecked"
    require([*pip, "--require-hashes", "--no-deps", *(f"--requirement={each}" for each in locks)], failure)


def set_up(extras: str) -> None:
    """Does nothing if this very set-up has been done. One that was interrupted starts again."""
    pinned = [ROOT / name for name in ("pyproject.toml", *LOCKS["[dev]"])]
    wanted = hashlib.sha256(b"".join([repr((ROOT, TORCH)).encode(), *map(Path.read_bytes, pinned)])).hexdigest()
    stamp, unfinished = VENV / "installed", VENV / "unfinished"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() in (wanted + extras, wanted + "[dev]"):
        return
    if sys.platform == "linux":
        install_system_packages(missing_packages())
    stamp.unlink(missing_ok=True)
    if unfinished.exists():
        # pip takes a package that it had half unpacked for a whole one.
        say("The last set-up did not finish, so its libraries are installed afresh")
        shutil.rmtree(VENV / "lib", ignore_errors=True)
    unfinished.touch()
    say("Making .venv")
    require([sys.executable, "-m", "venv", str(VENV)], ".venv could not be made")
    pip = [str(PYTHON), "-m", "pip", "install", "--disable-pip-version-check"]
    install_locked(pip, [ROOT / name for name in LOCKS[extras]])
    install_torch(pip)
    say("Installing Assay")
    require([*pip, "--editable", f"{ROOT}{extras}"], "Assay could not be installed")
    stamp.write_text(wanted + extras)
    unfinished.unlink()


def main(arguments: list[str]) -> None:
    is_test = arguments[:1] == ["test"]
    try:
        check_platform()
        import fcntl  # Windows has none, and was turned away just now.

        VENV.mkdir(exist_ok=True)
        with (VENV / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            set_up("[dev]" if is_test else "")
            if is_test and "--full" in arguments and not any(map(shutil.which, BROWSERS)):
                install_system_packages(["chromium"])
    except (SetupError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    command = [str(ROOT / "scripts" / "check.py"), *arguments[1:]] if is_test else ["-P", "-m", "assay", *arguments]
    os.execv(PYTHON, [str(PYTHON), *command])


if __name__ == "__main__":
    main(sys.argv[1:])
