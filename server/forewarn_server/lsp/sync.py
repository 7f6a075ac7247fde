"""Follows the editor's files and notebooks as they are opened, edited, saved and closed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from forewarn.project.notebooks import is_notebook
from forewarn.project.walk import is_installed
from forewarn_server.lsp.actions import Actions
from forewarn_server.lsp.checker import Checker
from forewarn_server.lsp.documents import Buffer, Document, path_of
from forewarn_server.lsp.findings import Findings

NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithCells(notebook="*", cells=[types.NotebookCellLanguage("python")])], save=True
)
_Change = tuple[types.VersionedTextDocumentIdentifier, Sequence[types.TextDocumentContentChangeEvent]]


class Sync:
    def __init__(
        self,
        server: LanguageServer,
        documents: dict[Path, Document],
        findings: Findings,
        checker: Checker,
        actions: Actions,
    ) -> None:
        self._server = server
        self._documents = documents
        self._findings = findings
        self._checker = checker
        self._actions = actions

    def document(self, uri: str) -> Document | None:
        """The file or notebook with this address, or the notebook that has this cell."""
        if path := path_of(uri):
            return self._documents.get(path)
        return next((each for each in self._documents.values() if any(cell.uri == uri for cell in each.buffers)), None)

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        item = params.text_document
        # A notebook that is opened as JSON is not its script.
        if (path := path_of(item.uri)) and not is_notebook(path):
            is_python = path.suffix == ".py" or (item.language_id == "python" and path.suffix != ".pyi")
            self._open(Document(item.uri, path, [self._buffer(item)]), is_python)

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if document := self.document(params.text_document.uri):
            self._change(document, [(params.text_document, params.content_changes)], set())

    def did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        self._save(params.text_document.uri)

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        if (document := self.document(params.text_document.uri)) and not document.is_notebook:
            self._close(document)

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        if (path := path_of(notebook.uri)) and is_notebook(path):
            cells = {item.uri: self._buffer(item) for item in params.cell_text_documents}
            buffers = [cells[cell.document] for cell in notebook.cells if cell.document in cells]
            self._open(Document(notebook.uri, path, buffers, is_notebook=True), True)

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        document, cells = self.document(params.notebook_document.uri), params.change.cells
        if document is None or cells is None or not (cells.structure or cells.text_content):
            return
        moved = self._rearrange(document, cells.structure) if cells.structure else set()
        self._change(document, [(each.document, each.changes) for each in cells.text_content or ()], moved)
        # A cell that moves, or comes back with an undo, has code that was checked, and now means something else.
        if cells.structure and any(
            each.text.strip() for each in document.buffers if each.uri in _added(cells.structure)
        ):
            self._checker.saved({document.path})

    def did_save_notebook(self, params: types.DidSaveNotebookDocumentParams) -> None:
        self._save(params.notebook_document.uri)

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        if document := self.document(params.notebook_document.uri):
            self._close(document)

    def did_change_watched_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        events = {path: each.type for each in params.changes if (path := path_of(each.uri)) and not is_installed(path)}
        # A buffer overrides the disk, and its own save is announced by the editor.
        events = {
            path: kind for path, kind in events.items() if path not in self._documents or path.name == "pyproject.toml"
        }
        self._checker.saved(events.keys())
        if any(path.suffix == ".py" and kind == types.FileChangeType.Created for path, kind in events.items()):
            self._checker.module_created()

    def _buffer(self, item: types.TextDocumentItem) -> Buffer:
        return Buffer(item.uri, item.version, item.text, self._server.workspace.position_codec)

    def _open(self, document: Document, check: bool) -> None:
        path = document.path
        if document.is_notebook:
            self._findings.clear([document.uri])
        self._documents[path] = document
        self._findings.publish(self._findings.follow(path, document.text) | ({path} if document.is_notebook else set()))
        if not document.matches_disk():
            self._checker.saved({path})  # Restored with unsaved edits, which other checks have not seen.
        if check:
            self._checker.start(path, is_urgent=True)

    def _rearrange(self, document: Document, structure: types.NotebookDocumentCellChangeStructure) -> set[Path]:
        known = {each.uri: each for each in [*document.buffers, *map(self._buffer, structure.did_open or ())]}
        order, splice = [each.uri for each in document.buffers], structure.array
        order[splice.start : splice.start + splice.delete_count] = [cell.document for cell in splice.cells or ()]
        document.hold([known[uri] for uri in order if uri in known])
        self._findings.clear(known.keys() - order)
        return self._findings.follow(document.path, document.text) | {document.path}

    def _change(self, document: Document, changes: Iterable[_Change], moved: set[Path]) -> None:
        for target, edits in changes:
            for edit in edits if any(each.uri == target.uri for each in document.buffers) else ():
                first_line = document.apply(target.uri, target.version, edit)
                moved |= self._findings.follow(document.path, document.text, first_line)
        self._findings.publish(moved)
        # No save follows an undo to the saved text, or a reload after `git checkout`. Nor need one follow a quick fix.
        if self._actions.has_landed(document) or document.matches_disk():
            self._checker.saved({document.path})
        else:
            self._checker.edited(document.path)

    def _save(self, uri: str) -> None:
        if path := path_of(uri):
            self._checker.saved({path})

    def _close(self, document: Document) -> None:
        self._checker.forget(document.path)
        del self._documents[document.path]
        if document.is_notebook:
            self._findings.clear(each.uri for each in document.buffers)
        if not document.matches_disk():
            # Its edits were thrown away, and other checks may have seen them.
            self._findings.publish(self._findings.follow(document.path, ""))
            self._checker.saved({document.path})


def _added(structure: types.NotebookDocumentCellChangeStructure) -> set[str]:
    return {cell.document for cell in structure.array.cells or ()}
