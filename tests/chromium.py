"""Headless Chromium on local files, with its background networking off."""

import subprocess
import tempfile
from pathlib import Path

_FLAGS = [
    "--headless",
    "--no-sandbox",  # the sandbox cannot start in a container
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--no-first-run",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
]


def render(page, screenshot, width=1280, height=900):
    """Saves a screenshot, and returns the document as the browser parsed it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            "chromium",
            *_FLAGS,
            f"--user-data-dir={profile}",
            f"--window-size={width},{height}",
            f"--screenshot={Path(screenshot).absolute()}",
            "--dump-dom",
            Path(page).absolute().as_uri(),
        ]
        return subprocess.run(command, capture_output=True, check=True, timeout=240).stdout.decode()
