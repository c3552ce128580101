"""Starts the Chromium that is on PATH. Playwright downloads no browser of its own."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

# With these it talks to nothing but the pages that it is given.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Pages need no graphics card, and to emulate one is slow.
FLAGS = [*QUIET, "--no-first-run", "--disable-gpu"]


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or sys.exit("Put chromium on PATH, and run this again.")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser
