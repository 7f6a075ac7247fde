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


def test_hydra_composes_overrides_in_files_on_the_command_line_and_in_instantiate(project):
    project.write("conf/config.yaml", "defaults: [{model: narrow}, {experiment: wide}, _self_]")
    project.write("conf/experiment/wide.yaml", "# @package _global_\ndefaults: [{override /model: wide}]")
    project.write(
        "conf/model/narrow.yaml",
        "_target_: builtins.dict\nfc: {_target_: torch.nn.Linear, in_features: 2, out_features: 1}",
    )
    project.write(
        "conf/model/wide.yaml",
        "_target_: builtins.dict\nfc: {_target_: torch.nn.Linear, in_features: 8, out_features: 1}",
    )
    script = """
        import hydra
        @hydra.main("conf", "config", version_base=None)
        def main(config):
            parts = hydra.utils.instantiate(config.model, fc={"out_features": 3})
            parts["fc"](torch.ones(8)).view(3)
        if __name__ == "__main__":
            main()
    """
    assert project.check(script, targets=[]).runs[0].status == "finished"
    project.write("model.py", script + "    # forewarn: run -- model=narrow")
    assert [each.code for each in project.outcome(targets=[]).files[0].diagnostics] == ["shape-mismatch"]
