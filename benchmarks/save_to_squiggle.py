"""Times a save to its squiggle through a warm language server, beside `python model.py` on the same broken file."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

MODEL = Path(__file__).with_name("models") / "resnet101.py"
SAVES, RUNS = 10, 3


def broken(features: int) -> str:
    """The fault is in the last layer, so that the whole model runs first."""
    return MODEL.read_text().replace("nn.Linear(2048,", f"nn.Linear({features},")


def time_script(path: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert "cannot be multiplied" in done.stderr
    return time.perf_counter() - start


async def time_saves(path: Path) -> list[float]:
    client, messages = LanguageClient("benchmark", "1"), asyncio.Queue[str]()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def receive(published: types.PublishDiagnosticsParams) -> None:
        for diagnostic in published.diagnostics:
            messages.put_nowait(diagnostic.message)

    await client.start_io(sys.executable, "-m", "forewarn_server", "server")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities(), root_uri=path.parent.as_uri()))
    client.initialized(types.InitializedParams())
    uri, times = path.as_uri(), []
    client.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, broken(1))))
    for version in range(1, SAVES + 2):
        # A person takes a moment between saves. The first also waits for the probe to start.
        await asyncio.sleep(10 if version == 1 else 2)
        text = broken(1000 + version)
        path.write_text(text)
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(version, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        start = time.perf_counter()
        client.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri)))
        while f"expects {1000 + version} features" not in await messages.get():
            pass
        times.append(time.perf_counter() - start)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return times[1:]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.py"
        path.write_text(broken(1))
        script = statistics.median(time_script(path) for _ in range(RUNS))
        save = statistics.median(asyncio.run(time_saves(path)))
    print(f"python model.py   {script * 1000:6.0f} ms")
    print(f"save to squiggle  {save * 1000:6.0f} ms   {script / save:.1f} times as fast")


if __name__ == "__main__":
    main()
