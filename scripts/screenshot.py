"""`make screenshot`: takes the README's picture of the console from the demo."""

import sys
from contextlib import ExitStack

from chromium import chromium
from demo import TOKENS, Demo
from run import HOST, free_port, until_stopped
from tools import ROOT

PICTURE = ROOT / "docs" / "console.png"


def take(stack: ExitStack) -> int:
    demo = Demo(stack, free_port(), free_port(), free_port())
    page = stack.enter_context(chromium()).new_page(viewport={"width": 1200, "height": 800}, timezone_id="UTC")
    page.goto(f"http://{HOST}:{demo.console}/")
    page.get_by_label("Token").fill(TOKENS["admin"])
    page.get_by_role("button", name="Sign in").click()
    # The overview shows the last scan, and a look at it starts the next.
    for _ in range(100):
        if page.get_by_role("table", name="Refusals").is_visible():
            page.screenshot(path=PICTURE)
            print(f"Wrote {PICTURE.relative_to(ROOT)}.")
            return 0
        page.wait_for_timeout(300)
        page.reload()
    sys.exit("The overview shows no refusals.")


if __name__ == "__main__":
    sys.exit(until_stopped(take))
