"""Take the picture for the docs from real traffic, or with --into, pictures of every page."""

import argparse
import itertools
import random
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from qd.testing import Daemon
from tests.dashboard.helpers import DESK, PHONE, launch, place
from tests.dashboard.scene import Scene
from tests.web.http import WITH_HTTP, http_of

PICTURE = Path(__file__).parents[2] / "docs/images/dashboard.png"
PICTURE_SIZE = {"width": 1280, "height": 1240}
SETTLING_MS = 700


def take_pictures(page, folder, name):
    """Of the page as it is now: wide and narrow, light and dark."""
    for (width, size), scheme in itertools.product(
        {"wide": DESK, "narrow": PHONE}.items(), ["light", "dark"]
    ):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)


def visit(page, address):
    page.goto("about:blank")
    page.goto(address)
    page.wait_for_selector("main :is(h1, h3)")
    page.wait_for_timeout(SETTLING_MS)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.dashboard.screenshot", description=__doc__)
    parser.add_argument("--into", type=Path, metavar="FOLDER")
    parser.add_argument("--only", default=".*", metavar="REGEX", help="the names of the pages to take")
    parser.add_argument("--seconds", type=float, help="of traffic first (default: 280, or 1 with --into)")
    options = parser.parse_args()
    random.seed(1)
    with (
        TemporaryDirectory() as data,
        Daemon(Path(data), *WITH_HTTP) as daemon,
        Scene(daemon.url) as scene,
    ):
        if options.into:  # They would crowd the picture for the docs.
            scene.add_large_flow()
            scene.add_uneven_flow()
        scene.run_traffic(options.seconds or (1 if options.into else 280))
        url = f"{http_of(daemon).url}/"
        with sync_playwright() as playwright:
            page = launch(playwright).new_page(viewport=DESK)
            page.on("pageerror", print)
            if not options.into:
                page.set_viewport_size(PICTURE_SIZE)
                visit(page, url)
                page.screenshot(path=PICTURE)
                return
            for name, where in scene.places.items():
                if re.fullmatch(options.only, name):
                    visit(page, place(url, **where))
                    take_pictures(page, options.into, name)


if __name__ == "__main__":
    main()
