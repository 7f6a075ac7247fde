"""Code actions. Each is a command where it can be, since a client applies an action's own edit to any later text."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from forewarn.fixes import editing
from forewarn.ide.actions import Action, fix_all, quick_fixes
from forewarn.project.files import Files, Unreadable
from forewarn.project.notebooks import is_notebook
from forewarn.report import Edit, Range
from forewarn_server.lsp.documents import Buffer, Document, same_text
from forewarn_server.lsp.findings import Findings

APPLY = "forewarn.apply"
QUICK_FIX, FIX_ALL = "quickfix", "source.fixAll.forewarn"


@dataclass(frozen=True)
class Offer:
    """The command's argument, which the client holds until the user chooses it."""

    title: str
    edits: list[Edit]
    digests: dict[str, str]


class Actions:
    def __init__(self, server: LanguageServer, documents: Mapping[Path, Document], findings: Findings) -> None:
        self._server = server
        self._documents = documents
        self._findings = findings
        self._expected: dict[Path, str] = {}

    def offered(self, document: Document, params: types.CodeActionParams) -> Iterator[types.CodeAction]:
        only, outcomes = params.context.only or (), self._findings.outcomes()
        if not only or QUICK_FIX in only:
            uri = params.text_document.uri
            where = Range(document.from_lsp(uri, params.range.start), document.from_lsp(uri, params.range.end))
            actions = quick_fixes(document.path, where, outcomes)
            yield from filter(None, (self._to_lsp(action, QUICK_FIX) for action in actions))
        wanted = any(f"{FIX_ALL}.".startswith(f"{kind}.") for kind in only)
        if wanted and (action := fix_all(document.path, document.text, outcomes)):
            yield from filter(None, [self._to_lsp(action, FIX_ALL)])

    @property
    def can_apply(self) -> bool:
        workspace = self._server.client_capabilities.workspace
        return bool(workspace and workspace.apply_edit)

    def _to_lsp(self, action: Action, kind: str) -> types.CodeAction | None:
        offered = types.CodeAction(action.title, kind, is_preferred=action.preferred)
        if self.can_apply:
            offered.command = command_for(action, action.title)
        elif isinstance(edit := self._edit(_offer(action)), str):
            return None
        else:
            offered.edit = edit[0]
        return offered

    async def apply(self, offer: Offer) -> None:
        if isinstance(found := self._edit(offer), str):
            return self._refuse(found)
        edit, expected = found
        if expected == self._expected and expected.keys() <= self._documents.keys():
            return None  # A second click, before the first has landed.
        self._expected = expected
        result = await self._server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, offer.title))
        self._expected = self._expected if result.applied else {}
        return None if result.applied else self._refuse(result.failure_reason or "The editor refused the edit.")

    def _edit(self, offer: Offer) -> tuple[types.WorkspaceEdit, dict[Path, str]] | str:
        """With the texts that it gives, or else why it cannot be made."""
        changes, expected = list[types.TextDocumentEdit](), {}
        for name, digest in offer.digests.items():
            path, edits = Path(name), [edit for edit in offer.edits if edit.path == name]
            if is_notebook(path) and path not in self._documents:
                return f"open {path.name} first."
            text = self._text(path)
            if text is None or _digest(text) != digest:
                return f"{path.name} has changed since it was checked. Save it to check again."
            if path in self._documents and not all(self._documents[path].shows(edit.range) for edit in edits):
                return "the edit lies on a line with a magic."
            changes += self._changes(path, text, edits)
            expected[path] = editing.apply(text, edits)
        workspace = self._server.client_capabilities.workspace
        if workspace and workspace.workspace_edit and workspace.workspace_edit.document_changes:
            return types.WorkspaceEdit(document_changes=changes), expected
        plain = {each.text_document.uri: cast(list[types.TextEdit], each.edits) for each in changes}
        return types.WorkspaceEdit(changes=plain), expected

    def has_landed(self, document: Document) -> bool:
        """Whether the document has just become what the last action made of it."""
        if document.path not in self._expected or not same_text(self._expected[document.path], document.text):
            return False
        del self._expected[document.path]
        return True

    def _text(self, path: Path) -> str | None:
        try:
            return self._documents[path].text if path in self._documents else Files({}).text(path)
        except Unreadable:
            return None

    def _changes(self, path: Path, text: str, edits: list[Edit]) -> list[types.TextDocumentEdit]:
        """With the version, the client refuses them if a keystroke is still on its way here."""
        document = self._documents.get(path) or Document.unopened(path, text, self._server.workspace.position_codec)
        by_buffer: dict[Buffer, list[types.TextEdit]] = {}
        for edit in edits:
            buffer, where = document.to_lsp(edit.range)
            by_buffer.setdefault(buffer, []).append(types.TextEdit(where, edit.text))
        return [
            types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version), own)
            for buffer, own in by_buffer.items()
        ]

    def _refuse(self, why: str) -> None:
        message = f"Forewarn changed nothing: {why}"
        self._server.window_show_message(types.ShowMessageParams(types.MessageType.Warning, message))


def command_for(action: Action, title: str) -> types.Command:
    return types.Command(title, APPLY, arguments=[asdict(_offer(action))])


def _offer(action: Action) -> Offer:
    return Offer(
        action.title, action.edits, {edit.path: _digest(action.texts[Path(edit.path)]) for edit in action.edits}
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
