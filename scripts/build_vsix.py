"""Build the VS Code extension, with Forewarn's wheel inside: `python3 scripts/build_vsix.py`. It needs Node.js 20."""

import email
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLIENT = ROOT / "vscode-client"
BUNDLE = CLIENT / "dist" / "server"


def bundle_server() -> None:
    shutil.rmtree(BUNDLE, ignore_errors=True)
    # The wheel is pure Python, so an older interpreter can build it.
    _run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--ignore-requires-python", "-w", BUNDLE, ROOT)
    [wheel] = BUNDLE.glob("*.whl")
    (BUNDLE / "requirements.txt").write_text("".join(f"{line}\n" for line in _requirements(wheel)))


def package_client() -> None:
    npm = shutil.which("npm") or sys.exit("Building the extension needs Node.js 20 or newer, with npm on the PATH.")
    installed = CLIENT / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (CLIENT / "package-lock.json").stat().st_mtime:
        _run(npm, "ci", "--ignore-scripts", "--loglevel=error")
    _run(npm, "run", "--silent", "package")


def _requirements(wheel: Path) -> list[str]:
    """All but torch, which the probe takes from the user's interpreter."""
    with zipfile.ZipFile(wheel) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    return [line for line in lines if "extra ==" not in line and not re.match(r"torch(?![\w.-])", line)]


def _run(*command: object) -> None:
    words = list(map(str, command))
    if subprocess.call(words, cwd=CLIENT, stdin=subprocess.DEVNULL):
        sys.exit(f"The build failed at: {' '.join(words)}")


if __name__ == "__main__":
    bundle_server()
    package_client()
    print(f"Install it with: code --install-extension {CLIENT / 'forewarn.vsix'}")
