"""A configuration file is a dependency, and its unsaved text counts."""

import pytest

from forewarn.diagnostics.merge import merge

READERS = {
    "yaml": ("net.yaml", "width: {}", "import yaml\nwith open('net.yaml') as file:\n    config = yaml.safe_load(file)"),
    "omegaconf": ("net.yaml", "width: {}", "from omegaconf import OmegaConf\nconfig = OmegaConf.load('net.yaml')"),
    "json": ("net.json", '{{"width": {}}}', "import json, pathlib\nconfig = json.loads(pathlib.Path('net.json').read_text())"),
    "toml": ("net.toml", "width = {}", "import tomllib\nconfig = tomllib.load(open('net.toml', 'rb'))"),
}  # fmt: skip


@pytest.mark.parametrize("reader", READERS)
def test_an_unsaved_config_overrides_the_disk(project, reader):
    name, text, code = READERS[reader]
    path = project.write(name, text.format(6))
    project.check(f"{code}\nnet = nn.Linear(config['width'], 2)\nnet(torch.rand(3, 6))\n", targets=[])
    outcome = project.outcome(buffers={path: text.format(5)}, targets=[])
    assert [each.code for report in merge(outcome.files) for each in report.diagnostics] == ["shape-mismatch"]
    assert path in outcome.texts
