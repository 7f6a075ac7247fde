"""The protocol's handlers. They only convert, and none of them waits for a check."""

from collections.abc import Generator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method

from forewarn.ide.hover import hover
from forewarn.project.discovery import is_installed
from forewarn_server.lsp.actions import APPLY, FIX_ALL, QUICK_FIX, Actions, Offer
from forewarn_server.lsp.checker import Checker
from forewarn_server.lsp.documents import Document, path_of
from forewarn_server.lsp.findings import Findings
from forewarn_server.lsp.options import concerns_us, read_overrides, wants_brief_hover
from forewarn_server.lsp.positions import LineIndex

_WATCHED = "**/*.{py,ipynb,yaml,yml,json,toml}"


class _Protocol(LanguageServerProtocol):
    @lsp_method(types.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: types.DidChangeTextDocumentParams) -> Generator[Any, Any, None]:
        # pygls would clamp the edit's range, in place, to lines that it has split differently.
        yield self.fm.features[types.TEXT_DOCUMENT_DID_CHANGE], (params,), None


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("forewarn", version("forewarn"), protocol_cls=_Protocol)
        self.documents: dict[Path, Document] = {}
        self.brief_hover = False
        self.findings = Findings(self, self.documents)
        self.checker = Checker(self.documents, self.findings, self._alert)
        self.actions = Actions(self, self.documents, self.findings)
        self.feature(types.INITIALIZE)(_initialize)
        self.feature(types.INITIALIZED)(_watch_files)
        self.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)(_did_change_configuration)
        self.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(_did_change_watched_files)
        self.feature(types.TEXT_DOCUMENT_DID_OPEN)(_did_open)
        self.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_did_change)
        self.feature(types.TEXT_DOCUMENT_DID_SAVE)(_did_save)
        self.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_did_close)
        self.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
        self.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([QUICK_FIX, FIX_ALL]))(_code_actions)
        self.command(APPLY)(_apply)

    def document(self, uri: str) -> Document | None:
        path = path_of(uri)
        return self.documents.get(path) if path else None

    def configure(self, options: object) -> None:
        self.checker.configure(read_overrides(options, Path(self.workspace.root_path or ".").absolute()))

    def _alert(self, message: str) -> None:
        self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"Forewarn: {message}"))


def _initialize(ls: Server, params: types.InitializeParams) -> None:
    ls.brief_hover = wants_brief_hover(params.initialization_options)
    ls.configure(params.initialization_options)


def _watch_files(ls: Server, params: types.InitializedParams) -> None:
    workspace = ls.client_capabilities.workspace
    if workspace and workspace.did_change_watched_files and workspace.did_change_watched_files.dynamic_registration:
        options = types.DidChangeWatchedFilesRegistrationOptions([types.FileSystemWatcher(_WATCHED)])
        registration = types.Registration("watch", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([registration]))


def _did_change_configuration(ls: Server, params: types.DidChangeConfigurationParams) -> None:
    if concerns_us(params.settings):
        ls.configure(params.settings)


def _did_change_watched_files(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    events = {path: event.type for event in params.changes if (path := path_of(event.uri)) and not is_installed(path)}
    # A buffer overrides the disk, and its own save is announced by the editor.
    events = {path: kind for path, kind in events.items() if path not in ls.documents or path.name == "pyproject.toml"}
    ls.checker.saved(events.keys())
    if any(path.suffix == ".py" and kind == types.FileChangeType.Created for path, kind in events.items()):
        ls.checker.module_created()


def _did_open(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    if not (path := path_of(item.uri)):
        return
    ls.documents[path] = document = Document(item.uri, path, item.version, item.text)
    ls.findings.publish(ls.findings.follow(path, document.text))
    if not document.matches_disk():
        ls.checker.saved({path})  # Restored with unsaved edits, which other checks have not seen.
    if path.suffix == ".py" or (item.language_id == "python" and path.suffix != ".pyi"):
        ls.checker.start(path)


def _did_change(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    if not (document := ls.document(params.text_document.uri)):
        return
    document.version = params.text_document.version
    moved = set()
    for change in params.content_changes:
        first_line = document.apply(change, ls.workspace.position_codec)
        moved |= ls.findings.follow(document.path, document.text, first_line)
    ls.findings.publish(moved)
    # No save follows an undo to the saved text, or a reload after `git checkout`. Nor need one follow a quick fix.
    if ls.actions.has_landed(document) or document.matches_disk():
        ls.checker.saved({document.path})
    else:
        ls.checker.edited(document.path)


def _did_save(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    if path := path_of(params.text_document.uri):
        ls.checker.saved({path})


def _did_close(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    if not (document := ls.document(params.text_document.uri)):
        return
    ls.checker.forget(document.path)
    del ls.documents[document.path]
    if not document.matches_disk():
        # Its edits were thrown away, and other checks may have seen them.
        ls.findings.publish(ls.findings.follow(document.path, ""))
        ls.checker.saved({document.path})


def _code_actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    document = ls.document(params.text_document.uri)
    return list(ls.actions.offered(document, params)) if document else []


async def _apply(ls: Server, offer: Offer) -> None:
    await ls.actions.apply(offer)


def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    if not (document := ls.document(params.text_document.uri)):
        return None
    path, index = document.path, LineIndex(document.buffer, ls.workspace.position_codec)
    position = index.from_lsp(params.position)
    found = hover(path, position, ls.findings.shown_in(path), ls.findings.outcome(path), ls.brief_hover)
    if found is None:
        return None
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, found.markdown), index.to_lsp(found.range))
