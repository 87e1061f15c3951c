"""The explorer, as a process of its own: through its API, and in Chromium."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.util.amounts import as_amount
from assay_node.processes import supervised
from assay_protocol.chain import Call
from helpers.posted_jobs import Crew, flipper, small_job
from helpers.tiny_jobs import command
from helpers.waiting import wait_until

NAME = "<img src=x onerror=alert(1)>{{7*7}}\\u202e"
PATIENCE_S = 120
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture
def scene(network, user, client, tmp_path):
    """A job whose first two claims have been convicted, and an explorer that reads the chain through a proxy."""
    job = small_job(tmp_path / "job", model=f'name = "{NAME}"')
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, cheat = crew.verifier(), crew.solver(flipper(job))
    crew.run(verifier, cheat)
    with ExitStack() as stack:
        proxy = stack.enter_context(RpcProxy(network.rpc_url))
        arguments = command("explorer", "--port", "0", "--rpc-url", f"{proxy.url}/secret-key")
        process = stack.enter_context(supervised(arguments, env=user.environment, stdout=subprocess.PIPE))
        url = process.stdout.readline().decode().strip()
        assert url.startswith("http://127.0.0.1:")
        yield SimpleNamespace(url=url, crew=crew, verifier=verifier, cheat=cheat, proxy=proxy, process=process)


def get(scene, path, holds=lambda _: True):
    replies = []

    def is_answered():
        replies.append(requests.get(scene.url + path, timeout=PATIENCE_S).json())
        return holds(replies[-1])

    wait_until(is_answered, PATIENCE_S, describe=lambda: replies[-1])
    return replies[-1]


def test_the_api_follows_a_job_through_a_conviction_to_its_end(network, user, scene):
    assert get(scene, "/api/jobs", lambda page: page["items"][0]["name"])["items"][0]["name"].startswith("<img")
    dispute = get(scene, "/api/disputes/1")
    assert (dispute["verdict"], dispute["label"]) == ("convicted", "round 1, lane 1")
    assert re.fullmatch(r"steps .* step 1 .* instruction .* element 0 of .*", " ".join(dispute["path"]))
    bits = [int(re.search("0x[0-9a-f]+", each)[0], 16) for each in dispute["number"].values()]
    assert bits[0] ^ bits[1] == 1 << 30
    assert Decimal(get(scene, f"/api/accounts/{scene.cheat.address}")["slashed"]) == as_amount(-scene.cheat.net) > 0

    scene.crew.finish(scene.verifier, solver := scene.crew.solver())
    job = get(scene, "/api/jobs/1", lambda job: job["phase"] == "finished" and len(job["losses"]) == 2)
    assert (job["settled"], job["description"]["rows"]) == (6, 20)
    assert Decimal(get(scene, f"/api/accounts/{solver.address}")["earned"]) == as_amount(solver.net)
    pages = [get(scene, f"/api/jobs/1/tasks?offset={offset}&limit=4") for offset in (0, 4, 8)]
    cells = [(each["round"], each["lane"], each["attempts"]) for page in pages for each in page["items"]]
    assert [each[:2] for each in cells] == [(1, 1), (1, 2), (1, None), (2, 1), (2, 2), (2, None)]
    # How far the cheat gets before its first draw depends on the clock.
    attempts = [scene.crew.job.latest[task].id.attempt for task in range(6)]
    assert ([each[2] for each in cells], attempts[0]) == (attempts, 2)
    assert [each["state"] for each in get(scene, "/api/jobs/1/tasks/0")["history"]] == ["convicted", "settled"]

    # Anyone may post a job of sixteen million tasks, with a plan that does not exist.
    junk = scene.crew.terms._replace(tasks=2**24 - 1, plan=bytes(32))
    network.chain.send(user.owner, Call("Market", "post", (junk, 0, b"\xff<b>#" + b"0" * 64)))
    assert (
        get(scene, f"/api/jobs/2/tasks?offset={2**24 - 2}", lambda page: "items" in page)["items"][0]["state"] == "open"
    )
    assert "no funds" in requests.get(f"{scene.url}/jobs/2").text

    routes = get(scene, "/openapi.json")["paths"]
    assert {method for each in routes.values() for method in each} == {"get"}
    for route in routes:
        path = route.format(job=1, task=0, dispute=1, address=solver.address, number=1)
        is_absent = route.endswith(("/shares", "/{number}", "/backing/{address}"))
        assert requests.get(scene.url + path).status_code == (404 if is_absent else 200)
        assert requests.post(scene.url + path).status_code == 405
    refused = {
        "/api/jobs/3": 404,
        "/jobs/1/tasks/6": 404,
        "/api/jobs?limit=501": 422,
        "/accounts/<b>": 422,
        "/docs": 404,
    }
    assert {path: requests.get(scene.url + path).status_code for path in refused} == refused
    assert requests.get(scene.url, headers={"Host": "example.com"}).status_code == 421
    assert "Give another --port" in user.refusal("explorer", "--port", scene.url.rpartition(":")[2])

    scene.proxy.garbage = b"nonsense"
    assert "secret" not in get(scene, "/api/network", lambda found: found["fault"])["fault"]
    assert get(scene, "/api/jobs/1")["phase"] == "finished"
    scene.proxy.garbage = None
    get(scene, "/api/network", lambda found: not found["fault"])


@pytest.mark.full
def test_every_page_works_in_chromium_by_keyboard_on_a_phone_and_live(scene, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert browser, "this test needs Chromium on the path"
    with sync_playwright() as playwright:
        page, faults, asked = playwright.chromium.launch(executable_path=browser, args=QUIET).new_page(), [], set()
        expect.set_options(timeout=PATIENCE_S * 1000)
        page.on("request", lambda request: asked.add(request.url))
        for kind in ("pageerror", "dialog"):
            page.on(kind, lambda fault: faults.append(fault))
        page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)

        def press_on(name):
            for _ in range(60):
                page.keyboard.press("Tab")
                if name in page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent"):
                    return page.keyboard.press("Enter")
            pytest.fail(f"the keyboard cannot reach {name}")

        page.goto(scene.url)
        expect(page.locator("tbody")).to_contain_text(NAME)
        press_on("<img")
        expect(page.locator("h1")).to_have_text(f"Job 1 · {NAME}")
        cell = page.get_by_role("link", name="Round 1, lane 1: convicted")
        cell.focus()
        scene.crew.finish(scene.verifier, scene.crew.solver())
        expect(page.locator("a.cell.settled")).to_have_count(6)
        expect(page.get_by_role("link", name="Round 1, lane 1: settled, after a conviction")).to_be_focused()
        expect(page.locator(".chart circle")).to_have_count(2)
        press_on("Dispute 1")
        expect(page.locator(".path li").last).to_contain_text("Element 0 of")
        expect(page.locator("main")).to_contain_text("The contract computed")

        paths = ["/", "/jobs/1", "/jobs/1/tasks/0", "/disputes", "/disputes/1", "/accounts", "/api"]
        paths += [f"/accounts/{each}" for each in (scene.cheat.address, scene.crew.job.builder)]
        for width in (320, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            for number, path in enumerate(paths):
                page.goto(scene.url + path)
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path
                assert (page.locator("h1").count(), page.locator("img").count()) == (1, 0)
                page.screenshot(path=Path(tmp_path, f"{width}-{number}.png"), full_page=True)
        assert faults == []
        assert all(each.startswith(f"{scene.url}/") for each in asked)

        scene.process.terminate()
        expect(page.locator("#offline")).to_contain_text("out of date")
