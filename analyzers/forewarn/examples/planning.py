"""Makes the plan for one file."""

from forewarn.examples import comments, models, sites
from forewarn.examples.outline import outline_of
from forewarn.project.files import Files
from forewarn.project.settings import Settings
from forewarn.project.source import Source
from forewarn_probe.protocol import Candidate, Plan


def may_hold_models(source: Source) -> bool:
    """A glance that spares most files the parser."""
    return any(sign in source.text for sign in ("torch", "forward", "forewarn:", "nn."))


def plan_for(source: Source, files: Files, settings: Settings) -> Plan | None:
    """None where the file has nothing to run."""
    outline = outline_of(source)
    classes = models.candidates(outline)
    examples = comments.examples_in(source)
    from_torch = [name for name, origin in outline.imports.items() if origin.partition(".")[0] == "torch"]
    if not (classes or examples or from_torch):
        return None
    own = sites.sites_in(source, outline, [cls.name for cls in classes], always=True)
    entry_points = [site for site in sites.sites_in(source, outline, from_torch, always=True) if site.always]
    found = list(dict.fromkeys([*own, *entry_points]))
    if not (classes or examples or found):
        return None
    return Plan(
        path=str(source.path),
        sources={str(path): text for path, text in files.buffers.items()} | {str(source.path): source.text},
        root=str(settings.root),
        candidates=[Candidate(cls.name, cls.first_line) for cls in classes],
        comments=examples,
        sites=found,
        targets=None if settings.targets is None else list(settings.targets),
        opset=settings.opset,
    )
