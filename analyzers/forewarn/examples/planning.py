"""Makes the plan for one file."""

from dataclasses import replace

from forewarn.examples import comments, hydra, models, sites
from forewarn.examples.callers import Callers
from forewarn.examples.imported import Imported
from forewarn.examples.outline import Outline, outline_of
from forewarn.project.files import Files, is_data
from forewarn.project.index import Index
from forewarn.project.settings import Settings
from forewarn.project.source import Source
from forewarn_probe.protocol import Candidate, Plan, Site


class Planner:
    def __init__(self, source: Source, files: Files, settings: Settings) -> None:
        self._source = source
        self._files = files
        self._settings = settings
        self._index = Index(source.path, files, settings)
        self._imported = Imported(self._index).names

    @property
    def may_have_work(self) -> bool:
        """A glance that spares most files libcst's parser."""
        signs = ("torch", "forward", "forewarn:", "nn.")
        if is_data(self._source.text):
            return False
        return bool(self._imported) or any(sign in self._source.text for sign in signs)

    def plan(self) -> Plan | None:
        """None where the file has nothing to run."""
        source, files, settings = self._source, self._files, self._settings
        outline = outline_of(source)
        classes = models.worth_running(outline, self._imported)
        examples = comments.examples_in(source)
        names = [cls.name for cls in classes]
        found = self._own_sites(outline, names)
        if not (classes or examples or found or "jit.script" in source.text):
            return None
        found += Callers(self._index, names).sites() if names else []
        return Plan(
            path=str(source.path),
            sources={str(path): text for path, text in files.buffers.items()}
            | {str(path): each.text for path, each in files.read.items()},
            root=str(settings.root),
            candidates=[Candidate(cls.name, cls.first_line) for cls in classes],
            comments=examples,
            sites=found,
            targets=None if settings.targets is None else list(settings.targets),
            opset=settings.opset,
            provider=settings.provider,
        )

    def _own_sites(self, outline: Outline, names: list[str]) -> list[Site]:
        from_torch = [name for name, origin in outline.imports.items() if origin.partition(".")[0] == "torch"]
        leads = [*from_torch, *self._imported]
        if not (names or leads or "forewarn:" in self._source.text):
            return []
        own = sites.sites_in(self._source, outline, names, always=True)
        entry_points = [site for site in sites.sites_in(self._source, outline, leads, always=True) if site.always]
        return [
            replace(site, config=hydra.config_for(self._index, self._source.path, site.line)) if site.line else site
            for site in dict.fromkeys([*own, *entry_points])
        ]
