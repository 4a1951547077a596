import shutil

import pytest

from memplan import Buffer, Plan, Problem
from memplan.study.plot import interactive_map

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a plan's map, and afterwards checks that the page raised no error and fetched nothing."""
    file = tmp_path / "map.html"
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 700})
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_map(problem, plan):
        file.write_text(interactive_map(problem, plan), encoding="utf-8")
        page.goto(file.as_uri())
        settle(page)
        return page

    yield open_map
    page.close()
    assert faults == []
    assert requests == [file.as_uri()]


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def point(page, across, up):
    """Moves the mouse to a place on the canvas, given as fractions from its lower left."""
    box = page.locator("#map").bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"])


def colour_at(page, across, up):
    settle(page)
    read = "(c, [x, y]) => [...c.getContext('2d').getImageData(x * c.width, (1 - y) * c.height, 1, 1).data]"
    return page.locator("#map").evaluate(read, [across, up])


def test_hover_tells_of_the_buffer_under_the_mouse(show, three):
    page = show(*three[:2])
    point(page, 0.8, 0.3)
    expect(page.locator("#name")).to_have_text("z")
    expect(page.locator("#details")).to_have_text("48 bytes at offset 0 live [2, 4)")
    point(page, 0.15, 0.7)
    expect(page.get_by_role("tooltip")).to_be_hidden()


def test_the_wheel_zooms_dragging_pans_and_reset_undoes_both(show, three):
    page = show(*three[:2])
    empty = colour_at(page, 0.15, 0.7)
    point(page, 0.65, 0.3)
    for _ in range(2):
        page.mouse.wheel(0, -300)
    assert colour_at(page, 0.15, 0.7) != empty
    point(page, 0.15, 0.7)
    expect(page.locator("#name")).to_have_text("z")
    page.mouse.down()
    point(page, 0.95, 0.7)
    page.mouse.up()
    assert colour_at(page, 0.15, 0.7) == empty
    page.get_by_text("Reset zoom").click()
    point(page, 0.15, 0.15)
    expect(page.locator("#name")).to_have_text("x")


def test_search_dims_the_other_buffers(show, three):
    page = show(*three[:2])
    before = colour_at(page, 0.9, 0.3), colour_at(page, 0.12, 0.15)
    page.get_by_role("searchbox").fill("Z")
    expect(page.get_by_role("status")).to_have_text("1 found")
    assert colour_at(page, 0.9, 0.3) == before[0]
    assert min(colour_at(page, 0.12, 0.15)) > 230 > min(before[1])


def test_search_reaches_into_other_pools(show, two_pools):
    page = show(*two_pools)
    expect(page.locator("#caption")).to_have_text("64 bytes, at the bound")
    page.get_by_role("searchbox").fill("cold")
    page.keyboard.press("Enter")
    expect(page.locator("#caption")).to_have_text("1,048,576 bytes, at the bound")
    page.get_by_label("Pool").select_option(label="sram")
    expect(page.locator("#caption")).to_have_text("64 bytes, at the bound")


def test_one_of_twenty_thousand_buffers_can_be_found_and_pointed_at(show):
    problem = Problem(Buffer(f"t{k}", 64, (k, k + 500)) for k in range(20_000))
    page = show(problem, Plan.from_offsets(problem, (k % 500 * 64 for k in range(20_000))))
    assert colour_at(page, 0.5, 0.5)[3] > 0
    assert page.locator("*").count() < 100
    page.get_by_role("searchbox").fill("t1234")
    expect(page.get_by_role("status")).to_have_text("11 found")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("2 of 11")
    point(page, 0.52, 0.53)
    expect(page.locator("#name")).to_have_text("t12340")
    assert page.locator("#outline").bounding_box()["height"] > 50


def test_numbers_beyond_floating_point_stay_exact(show):
    now = 1_700_000_000_000_000_001
    problem = Problem([Buffer("huge", 2**55 + 1, (now, now + 1))])
    page = show(problem, Plan.from_offsets(problem, [0]))
    point(page, 0.5, 0.5)
    expect(page.locator("#details")).to_have_text(f"{2**55 + 1:,} bytes at offset 0 live [{now}, {now + 1})")


def test_names_stay_text(show, awkward, awkward_names):
    page = show(*awkward)
    assert page.title() == page.locator("h1").text_content() == awkward_names[1]
    page.get_by_role("searchbox").fill("<")
    for name in awkward_names[1:3]:
        page.keyboard.press("Enter")
        assert page.locator("#name").text_content() == name
    assert page.evaluate("window.ran") is None
