"""Keys on disk, and the commands that need no chain."""

import getpass
import hashlib
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
import typer.main
from Crypto.Cipher import AES
from eth_account import Account
from eth_utils import keccak

from assay.chain.keystore import STRONG, load_keystore
from assay.chain.passwords import read_password
from assay.cli import app
from assay.util.addresses import parse_address
from assay.util.amounts import TOKEN, parse_tokens, show_tokens
from assay.util.errors import InputError
from assay.util.secret_files import write_private
from assay.util.units import parse_duration, show_duration
from helpers.command_line import PASSWORD, User

# Written by `cast wallet import`, version 1.7.1.
FROM_CAST = (Path(__file__).parent / "keystores" / "cast.json").read_text()
CAST_KEY, CAST_PASSWORD = b"\x11" * 32, "pässword 1"
CAST_ADDRESS = "0x19E7E376E7C213B7E7e7e46cc70A5dD086DAff2A"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def saved(path, content):
    write_private(path, content)
    return path


def edited(**changes):
    fields = json.loads(FROM_CAST)
    for name, value in changes.items():
        places = (fields["crypto"]["kdfparams"], fields["crypto"], fields)
        next((each for each in places if name in each), fields)[name] = value
    return json.dumps(fields)


def test_new_keys_are_strong_private_and_never_shown(user, monkeypatch):
    # Known beforehand, as unlocking the owner's would take as long again.
    owner, worker = Account.create(), Account.create()
    monkeypatch.setattr(Account, "create", iter([owner, worker]).__next__)
    umask = os.umask(0)
    try:
        shown = user.report("key", "new")
    finally:
        os.umask(umask)
    keystore = load_keystore(user.keyring.owner_file)

    assert (shown["owner"], shown["worker"]) == (owner.address, worker.address)
    assert user.keyring.unlock_worker().key == worker.key
    assert user.report("key", "show") == shown
    assert keystore.fields["crypto"]["kdfparams"]["n"] == STRONG
    for path in (user.home, *user.home.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    stored = "".join(path.read_text() for path in user.keyring.folder.iterdir())
    for secret in (PASSWORD, owner.key.hex(), worker.key.hex()):
        assert secret not in stored
        assert not user.has_shown(secret)
    assert not user.has_shown(read_password(user.keyring.folder / "worker.password"))


def test_a_keystore_from_cast_becomes_the_owners_key(user, tmp_path):
    saved(user.password_file, f"{CAST_PASSWORD}\n".encode())
    shown = user.report("key", "import", saved(tmp_path / "cast", FROM_CAST))
    assert shown["owner"] == CAST_ADDRESS
    assert load_keystore(user.keyring.owner_file).unlock(CAST_PASSWORD).key == CAST_KEY
    assert user.report("key", "import", tmp_path / "cast") == shown


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("cast"), reason="Foundry's cast is not on the PATH")
def test_cast_and_assay_read_each_others_keystores(user, tmp_path):
    def cast(*arguments):
        command = ["cast", "wallet", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    def address_by_cast(keystore, password_file):
        return cast("address", "--keystore", keystore, "--password-file", password_file).strip()

    saved(user.password_file, f" {CAST_PASSWORD}\x1f \r\n\n".encode())
    shown = user.report("key", "new")
    assert address_by_cast(shown["owner_keystore"], user.password_file) == shown["owner"]
    assert address_by_cast(shown["worker_keystore"], user.keyring.folder / "worker.password") == shown["worker"]

    other = User(tmp_path / "other")
    made = cast("new", tmp_path, "made", "--unsafe-password", PASSWORD)
    shown = other.report("key", "import", tmp_path / "made")
    assert shown["owner"] in made
    assert address_by_cast(shown["owner_keystore"], other.password_file) == shown["owner"]


@pytest.mark.parametrize(
    "content",
    [
        FROM_CAST.encode("utf-8-sig"),
        FROM_CAST.encode("utf-16"),
        json.dumps(json.loads(FROM_CAST), indent=2).replace("\n", "\r\n"),
        FROM_CAST.replace('"crypto"', '"Crypto"'),
        edited(address=CAST_ADDRESS.lower()),
    ],
    ids=["mark", "utf-16", "crlf", "capital", "address"],
)
def test_a_keystore_is_read_however_it_was_saved(tmp_path, content):
    assert load_keystore(saved(tmp_path / "key", content)).unlock(CAST_PASSWORD).key == CAST_KEY


def test_a_key_that_was_saved_without_its_leading_zero_is_read(tmp_path):
    key, iv = b"\0" + b"\x11" * 31, bytes(range(16))
    derived = hashlib.scrypt(b"password", salt=b"salt", n=2, r=8, p=1, dklen=32)
    ciphertext = AES.new(derived[:16], AES.MODE_CTR, nonce=b"", initial_value=iv).encrypt(key[1:])
    mac = keccak(derived[16:] + ciphertext).hex()
    content = edited(n=2, salt=b"salt".hex(), cipherparams={"iv": iv.hex()}, ciphertext=ciphertext.hex(), mac=mac)
    assert load_keystore(saved(tmp_path / "key", content)).unlock("password").key == key


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a version 3"),
        (FROM_CAST[:-20], "at line 1 column"),
        (CAST_KEY.hex(), "not a version 3"),
        ("[" * 60_000, "not a version 3"),
        (" " * 70_000, "over 64 KiB"),
        (edited(version=4), "version: Input should be 3"),
        (edited(cipher="aes-128-cbc"), "crypto.cipher:"),
        (edited(kdf="argon2"), "crypto.kdf:"),
        (edited(n=1000), "kdfparams"),
        (edited(n="8192"), "(n: "),
        (FROM_CAST.replace('"n":8192', '"n": 2, "N": 1099511627776'), "over the limit"),
        (edited(ciphertext=""), "crypto.ciphertext:"),
        (edited(salt="zz"), "salt:"),
        (edited(n=1 << 40), "over the limit"),
        (
            edited(kdf="pbkdf2", kdfparams={"c": 10**12, "dklen": 32, "prf": "hmac-sha256", "salt": "00"}),
            "over the limit",
        ),
        (edited(address="22" * 20), "damaged"),
        (edited(mac="00" * 32), "not the password"),
    ],
    ids=range(17),
)
def test_a_bad_keystore_is_named_and_leaves_no_key(user, tmp_path, content, cause):
    saved(user.password_file, CAST_PASSWORD.encode())
    message = user.refusal("key", "import", saved(tmp_path / "key", content))
    assert cause in message
    assert str(tmp_path / "key") in message
    assert (user.keyring.owner, user.keyring.worker) == (None, None)
    assert not user.has_shown(CAST_KEY.hex())


@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\r", " \t\n\n", "\u00a0\n"])
def test_a_password_file_loses_only_the_space_at_its_end(tmp_path, ending):
    assert read_password(saved(tmp_path / "password", f" {CAST_PASSWORD}{ending}".encode())) == f" {CAST_PASSWORD}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "empty"),
        (b"two\nlines\n", "one line"),
        ("word".encode("utf-8-sig"), "byte-order mark"),
        ("word".encode("utf-16"), "UTF-8"),
        ("word".encode("utf-16-le"), "UTF-8"),
        ("wörd".encode("cp1252"), "UTF-8"),
    ],
)
def test_no_key_is_made_with_a_password_that_could_not_be_typed(user, content, cause):
    saved(user.password_file, content)
    assert cause in user.refusal("key", "new")
    assert not user.keyring.folder.exists()


def test_an_empty_password_file_is_called_empty(user, tmp_path):
    saved(user.password_file, "")
    assert "It is empty" in user.refusal("key", "import", saved(tmp_path / "cast", FROM_CAST))


def test_a_typed_password_is_asked_for_twice_and_only_on_a_terminal(user, monkeypatch):
    del user.variables["ETH_PASSWORD"]
    answers = iter(["one", "another"])
    monkeypatch.setattr(getpass, "getpass", lambda _: next(answers))
    assert "no terminal" in user.refusal("key", "new")
    done = user.run("key", "new", typed="")
    assert (done.status, user.keyring.owner) == (2, None)
    assert "passwords differ" in done.err


def test_no_command_has_a_parameter_for_a_secret():
    def names(command):
        yield from (name for each in command.params for name in each.opts)
        for child in getattr(command, "commands", {}).values():
            yield from names(child)

    words = ("pass", "secret", "key", "mnemonic")
    found = {name for name in names(typer.main.get_command(app)) if any(word in name for word in words)}
    assert found == {"--password-file", "--keystore", "keystore"}


def test_a_secret_given_by_mistake_is_refused_and_not_repeated(user):
    key = f"0x{CAST_KEY.hex()}"
    assert "private key" in user.refusal("key", "import", key)
    assert "not an address" in user.refusal("key", "new", "--worker", "--owner", key)
    assert "names no file" in user.refusal("key", "new", "--password-file", PASSWORD)
    assert user.run("key", "new", f"--password={PASSWORD}").status == 2
    user.variables["ETH_PASSWORD"] = PASSWORD
    assert "names no file" in user.refusal("key", "new")
    assert not user.has_shown(CAST_KEY.hex()[:16])
    assert not user.has_shown(PASSWORD)


def test_a_key_that_others_can_read_still_works_with_a_warning(user):
    user.with_keys().keyring.owner_file.chmod(0o644)
    done = user.run("key", "show")
    assert user.owner.address in done.out
    assert done.logs.count(f"chmod 600 {user.keyring.owner_file}") == 1


def test_keys_are_never_overwritten(user, tmp_path):
    before = {path: path.read_bytes() for path in user.with_keys().keyring.folder.iterdir()}
    assert "never overwritten" in user.refusal("key", "new")
    assert "never overwritten" in user.refusal("key", "new", "--worker")
    assert "belongs to the owner" in user.refusal("key", "new", "--worker", "--owner", CAST_ADDRESS)
    saved(user.password_file, CAST_PASSWORD.encode())
    assert "belongs to the owner" in user.refusal("key", "import", saved(tmp_path / "cast", FROM_CAST))
    assert {path: path.read_bytes() for path in user.keyring.folder.iterdir()} == before


def test_an_import_mends_a_damaged_owners_key(user, tmp_path):
    backup = saved(tmp_path / "backup", user.with_keys().keyring.owner_file.read_bytes())
    damaged = json.loads(backup.read_text())
    damaged["crypto"]["ciphertext"] = "00" * 32
    saved(user.keyring.owner_file, json.dumps(damaged))
    assert user.report("key", "import", backup)["worker"] == user.worker.address
    assert load_keystore(user.keyring.owner_file).unlock(PASSWORD).key == user.owner.key

    saved(user.keyring.owner_file, "{")
    assert "damaged. Move it" in user.refusal("key", "import", backup)


def test_a_lone_worker_needs_its_owners_address_and_no_password(user):
    del user.variables["ETH_PASSWORD"]
    assert "--owner" in user.refusal("key", "new", "--worker")
    shown = user.report("key", "new", "--worker", "--owner", CAST_ADDRESS.lower())
    assert (shown["owner"], shown["owner_keystore"]) == (CAST_ADDRESS, None)
    assert user.keyring.unlock_worker().address == shown["worker"]


def test_an_address_with_a_typing_mistake_is_refused():
    assert parse_address(f" {CAST_ADDRESS.lower()}\n") == Account.from_key(CAST_KEY).address
    for text in (CAST_ADDRESS.replace("19E7", "19E8"), CAST_ADDRESS[:-1], CAST_ADDRESS[2:], "0x" + "0" * 40):
        with pytest.raises(InputError):
            parse_address(text)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("0", 0), ("1_500", 1500 * TOKEN), (".25", TOKEN // 4), ("100.0", 100 * TOKEN), ("0.000000000000000001", 1)],
)
def test_amounts_are_exact(text, amount):
    assert parse_tokens(text) == amount == parse_tokens(show_tokens(amount))


@pytest.mark.parametrize("text", ["", ".", "-1", "1,500", "1e3", "nan", "1.2.3", "٣", "0.0000000000000000001"])
def test_an_unclear_amount_is_refused(text):
    with pytest.raises(InputError):
        parse_tokens(text)


def test_durations():
    for text, seconds in {"90s": 90, "10m": 600, "1H 30m": 5400, "365d": 365 * 86400}.items():
        assert parse_duration(text) == seconds == parse_duration(show_duration(seconds))
    for text in ("", "0", "90", "-1s", "1.5h", "30m1h", "366d", "1w"):
        with pytest.raises(InputError):
            parse_duration(text)
