"""Drives the dashboard in headless Chromium. monitoring.rs runs it, against a daemon with 10,000 hosts."""

import os
import re
import shlex
import unittest
from typing import Any

from playwright.sync_api import Browser, Route, expect, sync_playwright

DASHBOARD, MARKUP = os.environ["DASHBOARD"], os.environ["MARKUP"]
# It runs out only when a test fails, and the machine may be busy.
PATIENCE_MS = 60_000
ALL_CLEAR = "No lease is degraded or stalled"
TAB_STOPS = "nodes => nodes.filter((node) => node.tabIndex >= 0).length"
SIGNS = "nodes => nodes.map((node) => getComputedStyle(node, '::before').content)"
WATCH_THE_MAP = """() => {
    window.touched = new Set();
    const observer = new MutationObserver((changes) => changes.forEach(({ target }) => touched.add(target)));
    observer.observe(document.querySelector("#map"), { subtree: true, childList: true, attributes: true });
}"""


def small_fleet() -> dict[str, Any]:
    """A host in each state, two leases of one name, and a lease that waits for another's host."""
    states = ["Leased", "Leased", "Free", "Free", "Dirty", "Cordoned", "Faulty", "Maintenance"]
    return {
        "role": "Leader",
        "hostClass": "redfish",
        "shard": None,
        "paused": False,
        "guardTripped": False,
        "reloadRefused": False,
        "configOption": "-c /srv/row-a.toml",
        "hosts": [[f"node-{n}", f"r{n % 2}"] for n in range(8)],
        "hostStates": [
            [state, "gpu" if n < 3 else "cpu", False, True, {0: 1, 1: 2}.get(n)] for n, state in enumerate(states)
        ],
        "leases": [
            ["default/rival", "node-0", "Failed", "HostConflict", "Degraded", None],
            ["default/web", "node-0", "Ready", "Ready", "Fine", True],
            ["other/web", "node-1", "Ready", "Ready", "Fine", True],
        ],
    }


class Dashboard(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        arguments = [only_loopback, "--no-proxy-server", "--disable-gpu", "--disable-quic", "--no-first-run"]
        arguments += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        cls.browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"], args=arguments)
        expect.set_options(timeout=PATIENCE_MS)

    def setUp(self) -> None:
        self.page = self.browser.new_page(permissions=["clipboard-read", "clipboard-write"], timezone_id="UTC")
        self.addCleanup(self.page.close)
        self.page.set_default_timeout(PATIENCE_MS)
        self.slots, self.panel = self.page.locator(".slot"), self.page.locator("#panel")
        self.search, self.overview = self.page.locator("#search"), self.page.locator("#overview")
        self.notices, self.focused = self.page.locator("#notices"), self.page.locator(":focus")
        self.surprises: list[str] = []
        self.page.on("pageerror", lambda error: self.surprises.append(error.message))
        self.page.on("request", lambda sent: self.note_outside_request(sent.url))

    def note_outside_request(self, url: str) -> None:
        if not url.startswith(DASHBOARD):
            self.surprises.append(url)

    def tearDown(self) -> None:
        self.assertEqual(self.surprises, [])

    def serve_fleet(self, fleet: dict[str, Any]) -> None:
        """Stands in for the daemon's list, which the caller may go on changing."""
        self.page.route("**/api/fleet", lambda route: route.fulfill(json=fleet))

    def real_fleet(self) -> dict[str, Any]:
        return self.page.request.get(f"{DASHBOARD}api/fleet").json()

    def open_small_fleet(self, view: str = "") -> dict[str, Any]:
        fleet = small_fleet()
        self.serve_fleet(fleet)
        self.page.goto(DASHBOARD + view)
        expect(self.page.locator("#daemon")).to_contain_text("8 hosts")
        return fleet

    def test_the_filter_and_the_legend_narrow_the_map(self) -> None:
        self.page.goto(DASHBOARD)
        expect(self.page.locator("#daemon")).to_contain_text("10,000 hosts · 4 leases")
        expect(self.slots).to_have_count(10_001)
        expect(self.slots.first).to_have_accessible_name(re.compile("^node-2 · default/broken · Failed"))
        self.search.fill("R1 node")
        expect(self.page.locator("#matches")).to_contain_text("2 of 10,001 shown")
        expect(self.slots).to_have_text([re.compile("node-0web"), re.compile("node-1idleoff")])
        expect(self.page.locator("#map h2 small")).to_have_text(["2 shown"])
        self.page.locator("#states .Stalled").click()
        expect(self.slots).to_have_count(0)
        self.search.fill("")
        expect(self.slots).to_have_text([re.compile("brokenTemplateFailed"), re.compile("lostUnknownHost")])
        self.page.reload()
        expect(self.slots).to_have_count(2)
        self.page.get_by_text("Show all").click()
        expect(self.slots).to_have_count(10_001)

    def test_markup_from_a_lease_a_host_list_or_aap_stays_text(self) -> None:
        self.page.goto(f"{DASHBOARD}#state=Stalled")
        expect(self.page.locator("#map h2 span").first).to_have_text(MARKUP)
        expect(self.slots.last).to_contain_text(MARKUP)
        self.slots.first.click()
        expect(self.panel.locator(".verdict")).to_contain_text("<b id=injected>")
        self.panel.get_by_role("button", name="node-2").click()
        expect(self.panel).to_contain_text(f"rack={MARKUP}")
        expect(self.page.locator("#injected, img[src=x]")).to_have_count(0)
        self.slots.last.click()
        expect(self.panel).to_contain_text(f"{MARKUP} · rhel9")
        expect(self.page.locator("#injected, img[src=x]")).to_have_count(0)
        self.assertNotEqual(self.page.title(), "run")

    def test_a_lease_is_explained_with_a_command_that_can_be_pasted(self) -> None:
        self.page.goto(f"{DASHBOARD}#search=broken")
        self.slots.press("Enter")
        expect(self.panel.locator("#jobs a")).to_have_attribute("href", re.compile(f"^{re.escape(os.environ['AAP'])}/"))
        expect(self.panel.locator(".verdict a")).to_contain_text("Open job")
        expect(self.panel.locator("#conditions")).to_contain_text("StalledTrue")
        expect(self.panel).not_to_contain_text("`")
        self.panel.get_by_role("button", name="Copy").click()
        expect(self.page.locator("#toast")).to_have_text("Copied")
        command = shlex.split(self.page.evaluate("navigator.clipboard.readText()"))
        self.assertEqual(command[:-1], ["hostleased", "request", "retry", "default/broken", "-c"])
        self.assertTrue(os.path.isabs(command[-1]) and os.path.isfile(command[-1]), command)

    def test_a_lease_shows_its_terms_and_a_host_its_parts_and_history(self) -> None:
        lease = self.page.request.get(f"{DASHBOARD}api/lease?namespace=default&name=web").json()
        lease |= {"access": "ssh cloud@198.51.100.7", "deletesAt": "2099-01-04T00:00:00Z", "locked": True}
        lease["terms"] = {"deadline": "2099-01-01T00:00:00Z", "group": "train", "members": ["web", "idle"]}
        host = self.page.request.get(f"{DASHBOARD}api/host?id=node-0").json()
        disks = [{"bytes": 480_103_981_056}] * 2
        host |= {"health": "Critical", "faults": [MARKUP], "hardware": {"memoryGiB": 1024, "disks": disks}}
        self.page.route("**/api/lease?*", lambda route: route.fulfill(json=lease))
        self.page.route("**/api/host?*", lambda route: route.fulfill(json=host))
        self.page.clock.set_fixed_time("2098-12-18T00:01:00Z")
        self.page.goto(f"{DASHBOARD}#search=node&lease=default/web")
        deadline, wiped = re.compile(r"UTC \(in 14 days\)"), re.compile(r"\(in 17 days\)")
        terms = ["node-0", lease["access"], deadline, wiped, "Yes", "train", "idleweb"]
        expect(self.panel.locator("dd")).to_have_text(terms)
        self.panel.get_by_role("button", name="node-0").click()
        expect(self.panel.locator("#faults")).to_have_text(MARKUP)
        expect(self.panel.locator("dd")).to_contain_text(["default/web", "1,024 GiB", "2 × 480 GB"])
        expect(self.panel.locator("#history")).to_contain_text(re.compile("provision.*claimed"))

    def test_free_hosts_are_found_by_type_rack_and_state(self) -> None:
        self.open_small_fleet()
        expect(self.page.locator("#map h2")).to_have_text(["r01 of 4 free", "r11 of 4 free"])
        expect(self.overview.locator(".line")).to_contain_text(["HostConflict", "Dirty", "Faulty", "cpu1 of 5 free"])
        self.assertEqual(len(set(self.page.locator("#states button").evaluate_all(SIGNS))), 12, "not by colour alone")
        self.overview.get_by_role("button", name="gpu").click()
        expect(self.slots).to_have_text(["node-2gpuFree"])
        expect(self.page.locator("#states .Leased")).to_have_text("2Leased")

    def test_a_lease_that_waits_for_a_held_host_is_drawn_after_it(self) -> None:
        self.open_small_fleet("#search=node-0")
        expect(self.slots).to_have_text(["node-0default/web", "→ node-0rivalHostConflict"])
        rival = self.page.request.get(f"{DASHBOARD}api/lease?namespace=default&name=web").json() | {"name": "rival"}
        self.page.route("**/api/lease?*name=rival", lambda route: route.fulfill(json=rival))
        self.slots.last.click()
        expect(self.panel.locator("dl")).to_contain_text("Held bydefault/web")
        self.panel.get_by_role("button", name="default/web").click()
        expect(self.panel.locator("dl")).to_contain_text("Hostnode-0AccessNo job has reported")
        rival |= {"host": "", "terms": rival["terms"] | {"hostType": "gpu"}}
        self.page.go_back()
        expect(self.panel.locator("dl")).to_contain_text("Asks forgpu")

    def test_a_host_without_a_lease_opens_with_what_returns_it_to_service(self) -> None:
        host = self.page.request.get(f"{DASHBOARD}api/host?id=spare-9").json()
        self.page.route("**/api/host?*", lambda route: route.fulfill(json=host))
        self.page.goto(f"{DASHBOARD}#search=spare-9+row-0")
        self.slots.first.click()
        expect(self.panel.locator(".verdict")).to_contain_text("Free")
        expect(self.panel.locator("#remedies")).to_be_empty()
        host |= {"state": "Dirty", "cordoned": True, "needsWipe": True}
        commands = [re.compile(f"^hostleased {verb} spare-9 -c /") for verb in ["uncordon", "wipe"]]
        expect(self.panel.locator("#remedies pre")).to_have_text(commands)

    def test_what_waits_for_a_person_comes_first_and_a_paused_lease_does_not_look_ready(self) -> None:
        fleet = self.open_small_fleet()
        fleet["leases"][1][3] = "Paused"
        fleet["leases"].append(["default/second-rival", *fleet["leases"][0][1:]])
        fleet["leases"].append(["default/stuck", "", "Failed", "TemplateFailed", "Stalled", None])
        expect(self.overview.locator(".line").first).to_have_text("TemplateFailed1 lease1 waiting for a person")
        expect(self.page).to_have_title("1 stalled · hostleased")
        self.assertEqual(self.slots.filter(has_text="/web").evaluate_all(SIGNS), ['"‖"', '"✓"'])

    def test_typing_is_no_history_and_enter_opens_an_exact_match(self) -> None:
        self.open_small_fleet()
        entries = self.page.evaluate("history.length")
        self.search.press_sequentially("web")
        expect(self.slots).to_have_text(["node-0default/web", "node-1other/web"])
        self.assertEqual(self.page.evaluate("history.length"), entries)
        self.search.press("Enter")
        expect(self.focused).to_contain_text("default/web")
        expect(self.panel).to_be_hidden()
        for typed, opened in [("other/web", "other/web"), (" Node-0", "node-0"), ("riv", "default/rival")]:
            self.search.fill(typed)
            self.search.press("Enter")
            expect(self.panel.locator("h2")).to_have_text(opened)

    def test_the_keyboard_meets_few_stops_and_keeps_its_place(self) -> None:
        fleet = self.open_small_fleet("#state=Leased")
        self.search.focus()
        for key, reached in [("Tab", "2Free"), ("End", "0Stalled"), ("Tab", "HostConflict")]:
            self.page.keyboard.press(key)
            expect(self.focused).to_contain_text(reached)
        self.assertEqual(self.page.locator("#map, #map *").evaluate_all(TAB_STOPS), 1)
        self.page.get_by_text("Show all").focus()
        for key in ["Tab", "ArrowDown", "Enter"]:
            self.page.keyboard.press(key)
        expect(self.panel).to_be_focused()
        expect(self.panel.locator("h2")).to_have_text("other/web")
        fleet["hostStates"][3][0], fleet["hosts"][3][1] = "Leased", "r0"
        expect(self.slots).to_have_count(3)
        self.page.keyboard.press("Escape")
        expect(self.focused).to_have_text("node-1other/web")
        fleet["hosts"][1][1] = "r0"
        expect(self.page.locator("#map section")).to_have_count(1)
        expect(self.focused).to_have_text("node-1other/web")
        self.page.keyboard.press("Shift+Tab")
        expect(self.focused).to_have_text("Show all")

    def test_it_fits_a_phone(self) -> None:
        self.page.set_viewport_size({"width": 375, "height": 553})
        self.open_small_fleet("#search=node-0")
        expect(self.slots.last).to_be_in_viewport(ratio=1)
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 375)
        self.search.focus()
        for key, reached in [("Tab", "1Leased"), ("ArrowRight", "1Ready"), ("End", "1Degraded")]:
            self.page.keyboard.press(key)
            expect(self.focused).to_have_text(reached)
        for state in ["Leased", "Ready", "Failed", "Degraded"]:
            expect(self.page.locator(f"#state-{state}")).to_be_in_viewport(ratio=1)
        self.slots.first.click()
        expect(self.panel.locator(".verdict")).to_be_in_viewport(ratio=1)
        self.panel.locator("li").last.scroll_into_view_if_needed()
        expect(self.panel.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
        self.panel.get_by_role("button", name="Close").click()
        expect(self.slots.first).to_be_focused()

    def test_one_change_among_10_000_leases_redraws_one_slot(self) -> None:
        fleet = self.real_fleet()
        fleet["leases"] = [[f"big/on-{host}", host, "Ready", "Ready", "Fine", True] for host, _ in fleet["hosts"]]
        fleet["hostStates"] = [["Leased", None, False, True, index] for index in range(10_000)]
        self.serve_fleet(fleet)
        self.page.goto(DASHBOARD)
        expect(self.page.locator(".slot.Ready")).to_have_count(10_000)
        self.page.evaluate(WATCH_THE_MAP)
        fleet["leases"][5000][2:5] = ["Failed", "PowerTimeout", "Degraded"]
        expect(self.page.locator(".slot.Failed")).to_have_count(1)
        self.assertEqual(self.page.evaluate("touched.size"), 1)

    def test_there_is_no_all_clear_while_nothing_is_known_or_done(self) -> None:
        self.page.clock.install()
        fleet = self.open_small_fleet()
        fine = {"hostStates": [["Free", None, False, None, None]] * 8, "leases": []}
        paused_lease = [["default/web", "node-0", "Ready", "Paused", "Fine", True]]
        cases: list[tuple[dict[str, Any], str, str]] = [
            ({}, ALL_CLEAR, ""),
            ({"role": "Connecting"}, "cannot reach its store", "No store · "),
            ({"role": "Standby"}, "standby", "Standby · "),
            ({"paused": True}, "Everything is paused", "Paused · "),
            ({"guardTripped": True}, "hostleased clear --guard -c /srv/row-a.toml", "Guard tripped · "),
            ({"reloadRefused": True}, "hostleased check -c /srv/row-a.toml", "Reload refused · "),
            ({"leases": paused_lease}, "On holdPaused1 lease", ""),
        ]
        for change, says, title in cases:
            fleet |= small_fleet() | fine | change
            self.page.clock.fast_forward(1000)
            expect(self.page.locator("body")).to_contain_text(says)
            expect(self.page).to_have_title(f"{title}hostleased")
            self.assertEqual(ALL_CLEAR in self.overview.inner_text(), not change, change)
            expect(self.slots.first).to_have_count(0 if "role" in change else 1)

    def test_a_hung_daemon_shows_within_five_seconds_whatever_is_chosen(self) -> None:
        self.page.clock.install()
        fleet = self.open_small_fleet("#lease=default/web")
        expect(self.panel.locator(".verdict")).to_be_visible()
        unanswered: list[Route] = []
        with self.page.expect_request("**/api/fleet"):
            self.page.route("**/api/*", lambda route: unanswered.append(route))
        # The last answer came a second before that request. From here on the page's clock stands still.
        self.page.clock.pause_at(self.page.evaluate("Date.now()") / 1000 + 4)
        expect(self.notices).to_contain_text("stale")
        self.search.fill("node")
        self.slots.nth(1).click()
        expect(self.panel.locator("h2")).to_have_text("default/rival")
        expect(self.panel).to_contain_text("does not answer")
        expect(self.panel).to_contain_text("Last known: Waits for node-0")
        expect(self.panel.locator(".verdict")).to_have_count(0)
        self.page.keyboard.press("Escape")
        expect(self.overview).to_contain_text("Not known now")
        expect(self.notices).to_contain_text("stale")
        for route in unanswered:
            route.fulfill(json=fleet, status=200 if route.request.url.endswith("fleet") else 404)
        expect(self.notices).to_be_empty()

    def test_with_the_daemon_down_a_panel_shows_nothing_of_the_one_before(self) -> None:
        self.open_small_fleet("#lease=default/web")
        expect(self.panel.locator(".verdict")).to_be_visible()
        self.page.route("**/api/*", lambda route: route.abort("connectionrefused"))
        expect(self.notices).to_contain_text("stale")
        for name in ["other/web", "node-2"]:
            self.slots.filter(has_text=name).click()
            expect(self.panel.locator("h2")).to_have_text(name)
            expect(self.panel).to_contain_text(re.compile(f"Last known: .*{name}"))
            expect(self.panel).not_to_contain_text("node-0")

    def test_a_page_that_loads_only_in_part_says_so(self) -> None:
        self.page.route("**/map.js", lambda route: route.abort("connectionrefused"))
        self.page.goto(DASHBOARD)
        expect(self.notices.get_by_text("not loaded in full")).to_be_visible()


if __name__ == "__main__":
    unittest.main()
