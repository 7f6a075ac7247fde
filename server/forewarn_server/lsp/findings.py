"""What the editor shows. Kept by the file checked, so that two models that share a file never erase each other."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from forewarn.ide.tracking import follow
from forewarn.merge import merge
from forewarn.outcome import Outcome
from forewarn.report import Diagnostic, Range, Severity
from forewarn_server.lsp.documents import Document
from forewarn_server.lsp.positions import LineIndex

_SEVERITIES: dict[Severity, types.DiagnosticSeverity] = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "information": types.DiagnosticSeverity.Information,
}


class Findings:
    def __init__(self, server: LanguageServer, documents: Mapping[Path, Document]) -> None:
        self._server = server
        self._documents = documents
        self._outcomes: dict[Path, Outcome] = {}

    def outcome(self, checked: Path) -> Outcome | None:
        return self._outcomes.get(checked)

    def outcomes(self) -> Collection[Outcome]:
        return self._outcomes.values()

    def shown_in(self, path: Path) -> list[Diagnostic]:
        reports = (file for outcome in self._outcomes.values() for file in outcome.files if file.path == str(path))
        return [found for file in merge(reports) for found in file.diagnostics]

    def put(self, checked: Path, outcome: Outcome) -> None:
        before = _files(self._outcomes.get(checked))
        self._outcomes[checked] = outcome
        self.publish(before | _files(outcome))

    def drop(self, checked: Path) -> None:
        self.publish(_files(self._outcomes.pop(checked, None)))

    def follow(self, path: Path, text: str, first_line: int | None = None) -> set[Path]:
        """Move the findings to where `text` has their code. Returns the files to publish again."""
        changed = set()
        for checked, before in self._outcomes.items():
            self._outcomes[checked] = after = follow(before, path, text, first_line)
            pairs = zip(before.files, after.files, strict=True)
            changed |= {Path(old.path) for old, new in pairs if old.diagnostics != new.diagnostics}
        return changed

    def publish(self, paths: Iterable[Path]) -> None:
        index = cache(self._index)

        def locate(path: Path, span: Range) -> types.Location:
            return types.Location(self._uri(path), index(path).to_lsp(span))

        for path in sorted(paths):
            diagnostics = [
                types.Diagnostic(
                    range=index(path).to_lsp(found.range),
                    message=found.message,
                    severity=_SEVERITIES[found.severity],
                    code=found.code,
                    source="forewarn",
                    related_information=[
                        types.DiagnosticRelatedInformation(locate(Path(place.path), place.range), place.message)
                        for place in found.related
                    ],
                )
                for found in self.shown_in(path)
            ]
            version = self._documents[path].version if path in self._documents else None
            self._server.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(self._uri(path), diagnostics, version)
            )

    def _uri(self, path: Path) -> str:
        return self._documents[path].uri if path in self._documents else path.absolute().as_uri()

    def _index(self, path: Path) -> LineIndex:
        if path in self._documents:
            text = self._documents[path].buffer
        else:
            text = next((outcome.texts[path] for outcome in self._outcomes.values() if path in outcome.texts), "")
        return LineIndex(text, self._server.workspace.position_codec)


def _files(outcome: Outcome | None) -> set[Path]:
    return {Path(file.path) for file in outcome.files} if outcome else set()
