"""The console in headless Chromium, against real daemons."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Browser, Locator, Page, Route, expect, sync_playwright
from processes import ROOT, Daemon, daemon, eventually, free_address, shell, store

AXE = (ROOT / "src/console/node_modules/axe-core/axe.min.js").read_text()
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    # Another site's name leads to loopback, as after DNS rebinding. No other name leads anywhere.
    "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # The browser's own defence would hide a hole in ours.
    "--disable-features=LocalNetworkAccessChecks",
]
LIMITS = """
[policies.api]
strategy = "token-bucket"
config = { capacity = 5, refillPerSec = 0.0001 }

[policies.plan]
strategy = "calendar-window"
config = { limit = 100, period = "month" }
tiers.pro.config = { limit = 900 }
credits = true

[policies.jobs]
strategy = "concurrency"
config = { limit = 2, leaseSec = "1h" }

[policies.trial]
strategy = "fixed-window"
config = { limit = 1, windowSec = "3650d" }
shadow = true

[policies.site]
strategy = "fixed-window"
config = { limit = 1, windowSec = "3650d" }
key_type = "ip"
"""
HOSTILE = '<img src=x onerror=alert(1)>"&#?=/%41\u202e\n' + "x" * 200


class Console:
    """A daemon, and a page that is open on its console."""

    def __init__(self, server: Daemon, url: str, page: Page) -> None:
        self.daemon, self.url, self.page = server, url, page

    def go(self, path: str, **params: str) -> None:
        self.page.goto(f"{self.url}/#{path}?{urlencode(params)}")

    def sign_in(self, secret: str) -> None:
        expect(self.page.get_by_label("Your token")).to_be_focused()
        self.enter(secret)

    def enter(self, text: str) -> None:
        self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")

    def tab_to(self, target: Locator) -> None:
        for _ in range(60):
            if target.evaluate("it => it === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    def card(self, policy: str) -> Locator:
        return self.page.get_by_role("article", name=policy, exact=True)

    def shows(self, text: str, where: str = "main") -> None:
        expect(self.page.locator(where)).to_contain_text(text)

    def act(self, policy: str, action: str, effect: str, result: str, **fields: str) -> None:
        """By the keyboard alone."""
        button = self.card(policy).get_by_role("button", name=action)
        self.tab_to(button)
        self.page.keyboard.press("Enter")
        for label, value in ({"Note": "T-1"} | fields).items():
            self.tab_to(self.page.get_by_role("dialog").get_by_label(label))
            self.page.keyboard.press("ControlOrMeta+a")
            self.page.keyboard.insert_text(value)
        self.shows(effect, ".effect")
        self.page.keyboard.press("Enter")
        self.shows(result, "#result")
        expect(button).to_be_focused()

    def check_looks(self) -> None:
        """Light on a laptop and dark on a phone, it passes axe and needs no scrolling sideways."""
        expect(self.page.locator("[aria-busy]")).to_have_count(0)
        self.page.evaluate(AXE)
        for width in (360, 1280):
            self.page.set_viewport_size({"width": width, "height": 800})
            self.page.emulate_media(color_scheme="dark" if width == 360 else "light")
            faults = self.page.evaluate("axe.run()")["violations"]
            assert not faults, json.dumps(faults, indent=1)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width


@contextmanager
def console(browser: Browser, flags: str) -> Iterator[Console]:
    """The page must break none of its own rules, and ask no other host for anything."""
    address, faults = free_address(), list[str]()
    url = f"http://{address}"
    with daemon(f"--console-listen {address} {flags}") as server, browser.new_page() as page:
        page.on("pageerror", lambda it: faults.append(it.message))
        page.on("dialog", lambda it: faults.append(it.message))
        page.on("console", lambda it: faults.extend(re.findall(".*(?:Policy|Trusted).*", it.text)))
        page.on("request", lambda it: None if it.url.startswith(url) else faults.append(it.url))
        yield Console(server, url, page)
    assert not faults, faults


def a_customer_is_getting_429s(browser: Browser, scratch: Path) -> None:
    secrets = {}
    for role in ("use", "read", "operate", "admin"):
        made = shell(f"limiterd token {role}-1 --role {role} --policies '*' >> {scratch}/tokens")
        secrets[role] = made.split()[-1]
    (scratch / "admin").write_text(secrets["admin"])
    flags = f"--config {scratch}/limits.toml --state-dir {scratch}/state --tokens {scratch}/tokens"
    with console(browser, f"{flags} 2> {scratch}/log") as it:

        def run(line: str) -> str:
            asking = f"--addr {it.daemon.address} --token-file {scratch}/admin"
            return shell(f"limiterd {line} {asking} || [ $? = 1 ]")

        run("allow-batch --policy api" + " acme" * 8)
        run("allow-batch --policy trial acme acme")
        run("allow acme --policy jobs")
        last_month = shell('date -u +%s -d "$(date -u +%Y-%m-01) - 1 day"').strip()
        run(f"allow acme --policy plan --cost 77 --now {last_month}")
        run("allow acme --policy plan --cost 40 --tier pro")
        run("allow 2001:db8::1 --policy site")

        it.go("/")
        it.check_looks()
        for wrong in ("wrong", secrets["use"]):
            it.sign_in(wrong)
            it.shows("use-1" if wrong == secrets["use"] else "not known", ".error")
        it.sign_in(secrets["operate"])
        it.shows("5 allowed3 denied", "article:has-text('api')")
        it.shows("1 allowed1 shadow denials", "article:has-text('trial')")
        expect(it.page.locator("canvas")).to_have_count(6)
        it.shows("acmeapiOver its limit 5 of 53")
        it.check_looks()

        it.page.keyboard.press("/")
        it.enter(" acme ")
        expect(it.card("api")).to_contain_text("Nothing left5 of 5 used")
        expect(it.card("trial")).to_contain_text("Shadow")
        expect(it.card("jobs")).to_contain_text("Leases")
        expect(it.card("plan")).to_contain_text(re.compile("40 of 900.*tier pro.*Past periods.*77"))
        it.check_looks()
        ticket = it.page.url

        raised = "capacity from 5 to 20 and refillPerSec from 0.0001 to 0.0004"
        it.act("api", "Raise limit", raised, "used 5 of 20", limit="20")
        expect(it.card("api")).to_contain_text(re.compile("An override until .*operate-1: T-1"))
        it.act("plan", "Grant credit", "get 60 of credit", "has 920 left", Amount="60")
        it.act("plan", "Reset", "forgets the 40", "used 0 of 900, and has 960 left")
        it.act("jobs", "Exempt", "be allowed", "It is now exempt")
        it.act("api", "Block", "be denied", "It is now blocked")
        assert "blocked" in run("allow acme --policy api")
        logged = re.findall(
            r'change: (\w+) .*note="T-1".*token=operate-1', (scratch / "log").read_text()
        )
        assert logged == ["SetOverride", "Credit", "ResetKey", "SetAccess", "SetAccess"], logged

        it.card("api").get_by_role("button", name="Reset").click()
        it.page.get_by_label("Note").fill("é" * 200)
        it.page.keyboard.press("Enter")
        it.shows("Nothing was changed", "dialog")
        it.check_looks()
        it.page.keyboard.press("Escape")

        it.go("/timed")
        expect(it.page.get_by_role("row").filter(has_text="operate-1")).to_have_count(3)
        it.check_looks()
        it.page.get_by_role("row", name="Block").get_by_role("button", name="End").click()
        it.page.get_by_role("button", name="End now").click()
        expect(it.page.get_by_role("row").filter(has_text="operate-1")).to_have_count(2)
        assert "allowed: 14 of 20" in run("allow acme --policy api")

        it.go("/key", key="2001:db8::7")
        expect(it.card("site")).to_contain_text(re.compile("1 of 1 used.*2001:db8::/56"))

        kept = [it.page.url, it.page.content(), it.page.context.storage_state(indexed_db=True)]
        kept.append(it.page.evaluate("JSON.stringify([sessionStorage, history.state, name])"))
        assert secrets["operate"] not in f"{kept}{(scratch / 'log').read_text()}"

        it.page.goto(ticket)
        it.page.reload()
        it.sign_in(secrets["read"])
        it.shows("read-1 has the role read")
        expect(it.card("api").get_by_role("button", name="Block")).to_be_disabled()


def users_text_stays_text(browser: Browser, scratch: Path) -> None:
    shown = HOSTILE.replace("\u202e\n", r"\u{202e}\u{a}")
    with console(browser, "--set capacity=0") as it:
        for line in ('allow "$TEXT"', 'block "$TEXT" --for 1h --note "$TEXT"'):
            shell(
                f"limiterd {line} --addr {it.daemon.address}; true", os.environ | {"TEXT": HOSTILE}
            )
        for path in ("/", "/limited", "/timed"):
            it.go(path)
            it.shows(shown)
            it.check_looks()
        it.page.get_by_role("link", name="onerror").click()
        expect(it.card("default")).to_contain_text(f"{shown} is blocked")
        it.check_looks()
        it.act("default", "Exempt", shown, shown, Note="<b>bold</b>")
        it.shows("<b>bold</b>")
        expect(it.page.locator("main img, #result img, .note b")).to_have_count(0)


def empty_loading_and_error_states(browser: Browser, scratch: Path) -> None:
    (scratch / "one.toml").write_text(LIMITS.split("\n\n")[0])
    with console(browser, f"--config {scratch}/one.toml") as it:
        it.daemon.command("delete-policy --policy api")
        held: list[Route] = []
        it.page.route("**/GetStatus", lambda route: held.append(route), times=1)
        it.go("/")
        it.shows("Loading…")
        # Playwright runs a route's handler only during one of its own calls.
        eventually("the page asks", lambda: it.page.title() and held)
        held.pop().continue_()
        for words in ("No calls have been decided", "Nobody was denied", "no policies"):
            it.shows(words)
        it.go("/timed")
        it.shows("No timed override")
        it.go("/timed", policy="nope")
        it.shows('could not be loaded: unknown policy "nope"')
        it.go("/key", key="nobody")
        it.shows("No policy holds usage")
        it.go("/key", key="x" * 2000)
        it.shows("1024 bytes")
        it.go("/constructor")
        it.shows("no such page")

        it.go("/")
        (scratch / "one.toml").write_text("[broken")
        it.shows("A file failed to load (config)", "#banners")
        it.daemon.kill()
        it.go("/limited")
        it.shows("not up to date", "#banners")
        expect(it.page.locator("body")).not_to_contain_text(
            re.compile("Healthy|Needs attention|Loading")
        )
        it.check_looks()


def another_site_gets_nothing(browser: Browser, scratch: Path) -> None:
    with console(browser, "") as it, browser.new_page() as page:
        call, port = "limiter.v1.Limiter/SetAccess", it.url.rpartition(":")[2]
        body = json.dumps({"key": "ann", "access": "ACCESS_BLOCK"})
        html = f"""<iframe src="{it.url}"></iframe>
            <form method=post enctype=text/plain action="{it.url}/{call}">
            <input name='{body[:-1]}, "note": "' value='"}}'><button>Send</button></form>"""
        page.route("**/trap", lambda route: route.fulfill(content_type="text/html", body=html))
        post = """([url, body, mode]) => {
            const headers = { "content-type": "application/json" };
            const sent = fetch(url, { method: "POST", mode, body, headers });
            return sent.then((it) => it.status, () => "unread");
        }"""
        page.goto(f"http://other.test:{port}/trap")
        assert page.frames[1].locator("#search").count() == 0
        assert page.evaluate(post, [f"{it.url}/{call}", body, "cors"]) == "unread"
        page.evaluate(post, [f"{it.url}/{call}", body, "no-cors"])
        # The browser takes these for calls to the other site's own server.
        assert page.evaluate(post, [f"/{call}", body, "cors"]) == 403
        assert page.evaluate(post, ["/limiter.v1.Limiter/GetStatus", "{}", "cors"]) == 403
        with page.expect_response(f"{it.url}/{call}") as sent:
            page.get_by_role("button").click()
        assert sent.value.status == 415
        assert "ann" not in it.daemon.command("list-access")

        it.go("/")
        assert it.page.evaluate(post, [f"/{call}", body, "cors"]) == 200


def a_fleet_says_whose_figures_they_are(browser: Browser, scratch: Path) -> None:
    with ExitStack() as redis, ExitStack() as stack:
        flags = f"--config {scratch}/limits.toml --store {redis.enter_context(store())}"
        other, it = stack.enter_context(daemon(flags)), stack.enter_context(console(browser, flags))
        other.command("charge acme --policy api --cost 5")
        shell(f"! limiterd allow acme --policy api --addr {other.address}")
        it.go("/")
        it.shows("1 of 2 in a fleet", "#who")
        it.shows("The last hourThis daemon onlyNo calls")
        it.shows("acmeapiOver its limit", "section:has-text('Whole fleet')")
        it.page.get_by_role("link", name="acme").click()
        it.act("api", "Raise limit", "from 5 to 10", "used 5 of 10")
        eventually("the other has it", lambda: "capacity=10" in other.command("list-timed"))

        redis.close()
        eventually("it notices", lambda: not it.daemon.total("store_up"))
        it.daemon.command("allow bob --policy api")
        it.go("/limited")
        it.shows("At this daemon: The shared store is down", "#banners")
        it.shows("Usage has not reached the store", "#banners")
        it.shows("This daemon only, while the store is down")
        it.check_looks()


def ten_thousand_policies_and_a_million_keys(browser: Browser, scratch: Path) -> None:
    rule = 'strategy = "fixed-window"\nconfig = { limit = 1, windowSec = "3650d" }'
    (scratch / "many.toml").write_text("".join(f"[policies.p{n}]\n{rule}\n" for n in range(10_000)))
    with console(browser, f"--config {scratch}/many.toml") as it:
        fill = "bench --mode stream --in-turn --duration 5m --timeout 1m --policy p9876"
        it.daemon.command(f"{fill} --keys 1000000 --requests 1000500")
        for number in range(101):
            it.daemon.command(f"block user-{number:03} --policy p1 --for 1h")
        it.go("/")
        it.shows("1,000,000 allowed500 denied", "article >> nth=0")
        it.shows("12 most denied of 10,000")
        it.page.get_by_label("Find a policy").fill("p4321")
        expect(it.page.get_by_role("article")).to_have_count(1)
        it.go("/limited")
        it.shows("These are the 100 most denied")
        it.go("/key", key="key:000000999999")
        expect(it.card("p9876")).to_contain_text("1 of 1 used")
        it.go("/timed")
        it.page.get_by_role("link", name="Next page").click()
        expect(it.page.get_by_role("row")).to_have_count(2)
        it.shows("user-100")
        it.daemon.command("block pest --policy '*' --for 1h")
        it.go("/key", key="pest")
        it.shows("These are 20 of 10,000 policies")


expect.set_options(timeout=30_000)
with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
    Path(folder, "limits.toml").write_text(LIMITS)
    chromium = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
    )
    for test in (
        a_customer_is_getting_429s,
        users_text_stays_text,
        empty_loading_and_error_states,
        another_site_gets_nothing,
        a_fleet_says_whose_figures_they_are,
        ten_thousand_policies_and_a_million_keys,
    ):
        test(chromium, Path(folder))
        print(f"the console: {test.__name__.replace('_', ' ')}", flush=True)
