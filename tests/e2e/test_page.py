"""The page, in Chromium: on a real cluster, and on a stand-in for what a tiny model cannot be made to do."""

import copy
import http.server
import json
import queue
import re
import shutil
import threading
import urllib.request

import pytest
from conftest import SKIPPED, TIMEOUT, serve
from playwright.sync_api import expect, sync_playwright

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
if not BROWSER:
    pytest.exit("skipped: Chromium is missing", returncode=SKIPPED)

KEY = "a-key-for-the-page"
MARKUP = '<img src=x onerror="document.title=1"></p><script>document.title=1</script> &amp; é😀'
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--no-proxy-server"], timeout=TIMEOUT * 1000)


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, the policy blocks something, or anything is fetched from elsewhere."""
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(120_000)
        page, problems, hosts = context.new_page(), [], set()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: line.text.startswith("Failed to load resource") or problems.append(line.text))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
        assert (problems, len(hosts)) == ([], 1)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, tiny_model):
    """Two groups of two, behind a key."""
    folder = tmp_path_factory.mktemp("page")
    (folder / "key").write_text(KEY)
    flags = ["--workers", "4", "--workers-per-stage", "2", "--api-key-file", folder / "key"]
    with serve(folder, tiny_model, *flags) as cluster:
        cluster.env["CARAVAN_API_KEY"] = KEY
        yield cluster


class StandIn(http.server.BaseHTTPRequestHandler):
    """Serves a real cluster's page, with its server's `status`, and streams its `events` up to a None."""

    def do_GET(self):
        if self.server.status is None:
            return
        headers, body = self.server.page if self.path == "/" else ({}, json.dumps(self.server.status).encode())
        self.send_response(200)
        for name in ["Content-Type", "Content-Security-Policy"]:
            self.send_header(name, headers.get(name, ""))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: keep-alive\n\n")
        while (event := self.server.events.get(timeout=TIMEOUT)) is not None:
            if event == "hang":
                self.rfile.read()
                return self.server.hung_up.set()
            for byte in f"data: {event if event == '[DONE]' else json.dumps(event, ensure_ascii=False)}\n\n".encode():
                self.wfile.write(bytes([byte]))


@pytest.fixture
def stand_in(keyed):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(keyed.url) as response:
            server.page = response.headers, response.read()
        server.status, server.bodies, server.events = status_of(keyed), [], queue.Queue()
        server.hung_up, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        server.send = lambda *events: [server.events.put(event) for event in events]
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def status_of(cluster):
    return json.loads(cluster.output("status", "--json"))


def delta(**fields):
    return {"choices": [{"delta": fields, "finish_reason": None, "token_ids": [1]}]}


def say(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")


def unlock(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Unlock").click()


def spread(status, stages, members):
    """The status of a cluster of that shape, with 64 layers of 384 experts."""
    workers = [
        status["workers"][0]
        | {
            "name": f"a-machine-with-a-long-name-{stage}-{member}",
            "stage": stage,
            "layers": [64 * stage // stages, 64 * (stage + 1) // stages - 1],
            "experts": [384 * member // members, 384 * (member + 1) // members - 1],
            "resident_bytes": 171.2e9,
            "planned_bytes": 188.8e9,
        }
        for stage in range(stages)
        for member in range(members)
    ]
    return status | {"workers": workers}


def test_it_asks_for_the_key_and_then_draws_each_worker(page, keyed):
    page.goto(keyed.url)
    unlock(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not this cluster's key.")
    unlock(page, f" {KEY} ")
    expect(page.get_by_role("status")).to_have_text("Ready")
    page.reload()

    status = status_of(keyed)
    expect(page.locator(".worker")).to_have_count(4)
    for worker in status["workers"]:
        stage = page.locator(".stage").nth(worker["stage"])
        expect(stage.get_by_role("heading")).to_contain_text("–".join(map(str, dict.fromkeys(worker["layers"]))))
        expect(stage).to_contain_text("group of 2 over shared memory")
        row = stage.locator(".worker", has_text=worker["name"])
        expect(row).to_contain_text("experts {}–{}".format(*worker["experts"]))
        expect(row).to_contain_text(re.compile(r"Memory [\d.]+ [MG]B of [\d.]+ [MG]B\s+Busy \d+%"))
    expect(page.locator(".speed", has_text="Predicted")).to_have_count(3)


def test_the_chat_gives_the_models_answer_and_its_timings(page, keyed):
    page.goto(keyed.url)
    unlock(page, KEY)
    page.get_by_text("Options").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most new tokens").fill("6")
    say(page, "hello " * 40)
    expect(page.locator(".timings")).to_contain_text(re.compile(r"^6 tokens.* · prompt of \d+ in .*token limit$"))
    messages = [{"role": "user", "content": "hello " * 40}]
    reply = keyed.client(KEY).chat.completions.create(model="any", messages=messages, max_tokens=6, temperature=0)
    assert page.locator(".content").text_content() == reply.choices[0].message.content
    expect(page.locator(".speed strong").first).to_have_text(re.compile(r"[1-9]"))

    say(page, "and again")
    expect(page.locator(".timings").last).to_contain_text(re.compile(r"\(\d+ cached\)"))

    say(page, "#" * 5000)
    expect(page.get_by_role("alert")).to_contain_text("context")
    expect(page.get_by_role("textbox", name="Message")).to_have_value("#" * 5000)
    expect(page.locator(".question")).to_have_count(2)


def test_an_answer_streams_as_text_and_stops_when_asked(page, stand_in):
    stand_in.status["model"] = stand_in.status["workers"][0]["name"] = MARKUP
    page.goto(stand_in.url)
    say(page, MARKUP)
    stand_in.send({"choices": [], "prompt_progress": {"total": 9000, "cache": 0, "processed": 4500}})
    expect(page.get_by_text("Reading the prompt: 4,500 of 9,000 tokens")).to_be_visible()
    stand_in.send(delta(reasoning_content=MARKUP))
    expect(page.locator(".reasoning")).to_be_visible()
    stand_in.send(delta(content=MARKUP), "hang")
    for place in [".question", ".reasoning", ".content", "#model", ".worker strong"]:
        expect(page.locator(place).first).to_have_text(MARKUP)
    expect(page.locator("img, main script")).to_have_count(0)

    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".timings")).to_contain_text("stopped")
    assert stand_in.hung_up.wait(TIMEOUT)

    stand_in.send(delta(content="Half"), {"error": {"message": "a worker was lost"}}, None)
    say(page, "go on")
    expect(page.get_by_role("alert")).to_have_text("A worker was lost")
    remembered = {"role": "assistant", "content": MARKUP, "reasoning_content": MARKUP}
    assert stand_in.bodies[1]["messages"][1:] == [remembered, {"role": "user", "content": "go on"}]

    page.get_by_role("button", name="Clear").click()
    stand_in.send(delta(content="Half"), None)
    say(page, "afresh")
    expect(page.get_by_role("alert")).to_contain_text("cut short")
    assert stand_in.bodies[2]["messages"] == [{"role": "user", "content": "afresh"}]


def test_the_policy_allows_no_markup_from_strings_and_no_other_script(browser, keyed):
    with browser.new_page() as page:
        policy = page.goto(keyed.url).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_it_follows_a_cluster_through_loading_work_and_an_outage(page, stand_in):
    ready = stand_in.status
    stand_in.status = ready | {"state": "starting", "detail": "3 GB is still to download", "loaded": 0, "workers": []}
    page.goto(stand_in.url)
    expect(page.get_by_text("3 GB is still to download")).to_be_visible()

    loading = copy.deepcopy(ready) | {"state": "starting", "loaded": 0.4}
    loading["workers"][1] |= {"loaded": 0.25}
    loading["workers"][2] |= {"loaded": 0, "pid": None}
    stand_in.status = loading
    expect(page.get_by_role("progressbar", name="Weights loaded")).to_have_js_property("value", 0.4)
    expect(page.locator(".worker").nth(1)).to_contain_text("Loading 25%")
    expect(page.locator(".worker").nth(2)).to_contain_text("Absent")

    worked = copy.deepcopy(ready)
    worked["prediction"]["decode"] = 14.25
    worked["measured"]["decode"]["tokens"] += 125
    worked["measured"]["decode"]["seconds"] += 10
    stand_in.status = worked
    expect(page.locator(".speed").first).to_contain_text(re.compile(r"12\.5 tokens/s\s+Predicted 14\.3 for one stream"))

    for stand_in.status, state in [(None, "Unreachable"), (ready, "Ready")]:
        expect(page.get_by_role("status")).to_have_text(state)


@pytest.mark.parametrize(("stages", "members"), [(1, 1), (16, 1), (2, 8)])
def test_nothing_spills_over_on_a_phone_or_a_desktop(page, stand_in, stages, members):
    stand_in.status = spread(stand_in.status, stages, members)
    page.goto(stand_in.url)
    expect(page.locator(".worker")).to_have_count(stages * members)
    spilling = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
    for width in [320, 390, 920, 1440]:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("html, .card, .gauge p").evaluate_all(spilling) == [], width
