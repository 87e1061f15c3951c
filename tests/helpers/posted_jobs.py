"""A small job file, and nodes in this process that work on a job that a builder has posted."""

import subprocess
from contextlib import contextmanager

import requests

from assay.chain.balances import token_call
from assay.chain.running_devnet import give_coins
from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Liar, Lie, flip_bit
from assay.training.compile_job import compile_job
from assay.util.amounts import TOKEN
from assay.util.home import compile_cache
from assay_node.processes import supervised
from assay_protocol.contract_records import Status
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from helpers.client_totals import check_totals
from helpers.command_line import User
from helpers.data_jobs import PAIRS, data_job, jsonl
from helpers.in_process_market import Marketplace, honest
from helpers.tiny_jobs import command

FUNDS = 10_000
SETTINGS = """
[training]
method = "{method}"
lanes = {lanes}
rounds = {rounds}
steps = 2
batch_size = 1
learning_rate = 0.03
[payment]
price = {price}
keep_days = {keep_days}
[verification]
share = {share}
verifiers = 1
"""


def small_job(folder, model="", lanes=2, rounds=2, price=1, share=1, method="diloco", keep_days=0):
    """`model` holds more lines for that table."""
    folder.mkdir(exist_ok=True)
    content = jsonl({"prompt": prompt, "completion": completion} for prompt, completion in PAIRS[4:])
    more = SETTINGS.format(method=method, lanes=lanes, rounds=rounds, price=price, share=share, keep_days=keep_days)
    path = data_job(folder, "rows.jsonl", content, length=40, more=more)
    path.write_text(path.read_text().replace("[data]", f"{model}\n[data]"))
    return path


def equity_job(folder, payment, lanes=2):
    """`payment` holds more lines for that table."""
    path = small_job(folder, lanes=lanes, rounds=1)
    path.write_text(path.read_text().replace("[payment]\n", f"[payment]\n{payment}\n"))
    return path


def flipper(job_file):
    """A machine that gets one bit of one gradient wrong, in every lane task."""
    compiled = compile_job(load_job(job_file))
    lie = Lie(1, compiled.lanes.gradient_indices[-1], lambda array: flip_bit(array, 0, 30))
    return Liar(honest(), lambda computation: lie if computation.steps > 1 else None)


class Crew(Marketplace):
    """For a job that the builder has posted for itself."""

    def __init__(self, network, folder, number):
        self.network, self.chain, self.number, self._folder = network, network.chain, number, folder / f"crew{number}"
        self.machine, self.blobs = honest(), Ipfs(network.ipfs_address, patience_s=1)
        self._ledger, self._stores = Ledger(network.chain), 0
        self.terms = self.job.terms


def check_books(client, network, number):
    """The sums that a builder is shown balance, and are the contract's."""
    status = client.status(number)
    money = status.money
    assert money.funded == money.spent + money.reserved + money.left + money.refunded
    check_totals(network.chain, client.network_view.indexer)
    return status


def work_of(crew, node):
    """The price of its settled work, in whole tokens."""
    settled = (each for each in crew.state.attempts.values() if each.status is Status.SETTLED)
    mine = (each for each in settled if (each.id.job, each.solver) == (crew.number, node.address))
    return sum(each.amounts.price for each in mine) // TOKEN


def neighbour(network, user, folder, tokens=FUNDS):
    """Another home on the same network, with gas money."""
    folder.mkdir()
    shared = {name: value for name, value in user.variables.items() if name not in ("ASSAY_HOME", "ETH_PASSWORD")}
    other = User(folder, **shared).with_keys()
    (other.home / "cache").symlink_to(compile_cache().folder)
    give_coins(network.chain, other.owner.address, 10 * TOKEN)
    network.chain.send(network.treasury, token_call(network.chain, "transfer", other.owner.address, tokens * TOKEN))
    return other


@contextmanager
def exploring(user):
    """Gives a function that gets a path from an explorer, which has read the chain so far."""
    with supervised(command("explorer", "--port", "0"), env=user.environment, stdout=subprocess.PIPE) as explorer:
        url = explorer.stdout.readline().decode().strip()
        yield lambda path: requests.get(url + path, timeout=120)
