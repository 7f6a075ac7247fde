"""Real VS Code (code-server in Chromium), with the built extension installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import psutil
import pytest
from playwright.sync_api import Page, expect, sync_playwright

ROOT = Path(__file__).parents[2]
CLIENT = ROOT / "vscode-client"
CODE_SERVER = ROOT / ".tools/code-server/bin/code-server"
PATIENCE_MS = 120_000
USER_SETTINGS = {
    # code-server would save on its own, and hide what a save does.
    "files.autoSave": "off",
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
}
QUIET_CHROMIUM = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def chromium() -> str:
    program = shutil.which("chromium")
    if program and CODE_SERVER.exists() and (CLIENT / "node_modules").exists():
        return program
    reason = "VS Code is not set up: run tests/editor/install"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="module")
def address(chromium: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    home = tmp_path_factory.mktemp("vscode")
    (home / "data/User").mkdir(parents=True)
    (home / "data/User/settings.json").write_text(json.dumps(USER_SETTINGS))
    subprocess.run(["npm", "run", "package"], cwd=CLIENT, check=True)

    # No `forewarn` on PATH: each test says where the extension finds it.
    folders = [folder for folder in os.get_exec_path() if not shutil.which("forewarn", path=folder)]
    env = os.environ | {
        "PATH": os.pathsep.join([str(CODE_SERVER.parent), *folders]),
        "EXTENSIONS_GALLERY": "{}",
        "XDG_CONFIG_HOME": str(home / "config"),
        "XDG_DATA_HOME": str(home / "share"),
    }
    command = [CODE_SERVER, "--user-data-dir", home / "data", "--extensions-dir", home / "extensions"]
    subprocess.run([*command, "--install-extension", CLIENT / "forewarn.vsix"], env=env, check=True)
    flags = "--bind-addr 127.0.0.1:0 --auth none --disable-telemetry --disable-update-check --disable-proxy"
    command += [*flags.split(), "--disable-workspace-trust"]
    with psutil.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(
                found[1] for line in server.stdout if (found := re.search(r"listening on http://([\d.:]+)", line))
            )
        finally:
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture
def open_file(chromium: str, address: str) -> Iterator[Callable[[Path], Page]]:
    """Opens a file, with its folder as the workspace."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        page.set_default_timeout(PATIENCE_MS)

        def visit(file: Path) -> Page:
            payload = json.dumps([["openFile", f"vscode-remote://{address}{file}"]])
            page.goto(f"http://{address}/?{urlencode({'folder': file.parent, 'payload': payload})}")
            return page

        yield visit
        browser.close()


@pytest.fixture
def workspace(tmp_path: Path) -> Path:
    """A project with Forewarn in its .venv."""
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/forewarn").symlink_to(Path(sys.executable).with_name("forewarn"))
    return tmp_path
