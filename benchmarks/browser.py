"""Headless Chromium, for the report's benchmark and tests."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

lazy from playwright.sync_api import Browser, sync_playwright

_OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE_ARGUMENTS)
        yield browser
        browser.close()
