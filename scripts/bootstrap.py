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

import gpu_driver

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
LOCKS = {"": ["requirements.lock"], "[dev]": ["requirements.lock", "requirements-dev.lock"]}

TORCH = "2.13.0"
# Later releases assemble kernels for some GPUs with CUDA 13, and a driver for CUDA 12 cannot load those.
TRITON = "triton==3.6.0"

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


def install_torch(pip: list[str], build: gpu_driver.Build | None) -> bool:
    """Returns whether the build that it installed can use the GPU, in which case it brought its own Triton."""
    failure = "PyTorch could not be installed. Check the network and the disk, then try again"
    if sys.platform != "linux" or build is gpu_driver.CUDA_13:
        say("Installing PyTorch, for CUDA 13, at some 3 GB" if build else "Installing PyTorch")
        # With two equals signs, pip would keep any other build of this version.
        require([*pip, f"torch==={TORCH}"], failure)
        return build is not None
    index = os.environ.get("ASSAY_TORCH_INDEX")
    from_index = [*pip, *(["--index-url", index] if index else [])]
    if build:
        say("Installing PyTorch, for CUDA 12, at some 3 GB")
        if attempt([*from_index, f"torch=={TORCH}+{build.name}"]) is None:
            return True
        say("pip could not install that build, which the torch back end needs. The cuda back end does without it")
        say(f"To get it, set ASSAY_TORCH_INDEX to the {build.name} index that PyTorch's install page names")
    # On Linux the default build brings gigabytes of CUDA libraries.
    say("Installing PyTorch, for the CPU")
    if attempt([*from_index, f"torch=={TORCH}+cpu"]) is not None:
        say("pip finds no CPU build, so the default one stands in, at some 3 GB")
        say("To save that, stop now and set ASSAY_TORCH_INDEX to the CPU index that PyTorch's install page names")
        require([*pip, f"torch=={TORCH}"], failure)
    return False


def check_platform() -> None:
    """Before anything is downloaded. The package has the rule, as it is also installed without this script."""
    if fault := runpy.run_path(str(ROOT / "client/assay/chain/toolchain/platforms.py"))["platform_fault"]():
        raise SetupError(fault)


def install_locked(pip: list[str], locks: list[Path]) -> None:
    if os.environ.get("ASSAY_UNLOCKED") == "1":
        say("ASSAY_UNLOCKED is set, so the latest versions that fit stand in for the tested ones")
        return
    say("Installing the locked libraries")
    failure = "the locked libraries could not be installed. Check the network and the disk, then try again. "
    failure += "If this Python or system has no build of one, ASSAY_UNLOCKED=1 takes the latest that fit, unchecked"
    require([*pip, "--require-hashes", "--no-deps", *(f"--requirement={each}" for each in locks)], failure)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def gpu_needs(machine: gpu_driver.Machine) -> set[str]:
    """What a set-up must have been done for. A GPU that goes away needs nothing, so nothing is removed."""
    needs = {"triton"} if machine.has_gpu else set()
    if build := machine.build():
        needs.add(build.name)
    if build is gpu_driver.CUDA_12 and (index := os.environ.get("ASSAY_TORCH_INDEX")):
        needs.add(digest(index))  # An index's address may hold a password.
    return needs


def set_up(extras: str) -> None:
    """Does nothing if this very set-up has been done, for this driver. One that was interrupted starts again."""
    wanted = digest(ROOT, TORCH, TRITON, *((ROOT / name).read_bytes() for name in ("pyproject.toml", *LOCKS["[dev]"])))
    stamp, gpu_stamp = VENV / "installed", VENV / "gpu"
    is_done = PYTHON.exists() and stamp.exists() and stamp.read_text() in (wanted + extras, wanted + "[dev]")
    fingerprint = digest(gpu_driver.fingerprint(), os.environ.get("ASSAY_TORCH_INDEX"))
    noted = gpu_stamp.read_text().split() if gpu_stamp.exists() else []
    if is_done and noted[:1] == [fingerprint]:
        return
    machine = gpu_driver.detect()
    if advice := machine.advice():
        say(advice)
    met, needs = set(noted[1:]), gpu_needs(machine)
    if not is_done or not needs <= met:
        stamp.unlink(missing_ok=True)
        install(extras, machine)
        met = needs
    gpu_stamp.write_text(" ".join([fingerprint, *sorted(met)]))
    if not stamp.exists():
        stamp.write_text(wanted + extras)


def install(extras: str, machine: gpu_driver.Machine) -> None:
    if sys.platform == "linux":
        install_system_packages(missing_packages())
    unfinished = VENV / "unfinished"
    if unfinished.exists():
        # pip takes a package that it had half unpacked for a whole one.
        say("The last set-up did not finish, so its libraries are installed afresh")
        shutil.rmtree(VENV / "lib", ignore_errors=True)
    unfinished.touch()
    say("Making .venv")
    require([sys.executable, "-m", "venv", str(VENV)], ".venv could not be made")
    pip = [str(PYTHON), "-m", "pip", "install", "--disable-pip-version-check"]
    install_locked(pip, [ROOT / name for name in LOCKS[extras]])
    has_triton = install_torch(pip, machine.build())
    say("Installing Assay")
    require([*pip, "--editable", f"{ROOT}{extras}"], "Assay could not be installed")
    # Last, as a default build of PyTorch that only stands in would put its own Triton back.
    if machine.has_gpu and not has_triton:
        say("Installing Triton, for the cuda back end")
        require([*pip, TRITON], "Triton could not be installed. Check the network and the disk, then try again")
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
