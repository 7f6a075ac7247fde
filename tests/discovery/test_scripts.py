"""All that an example needs is run, and a statement that cannot run costs only what depends on it."""

import textwrap

import pytest

from expectations import statuses

NET = """
class Net(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.fc = nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x)
"""

# Each calls `Net` with 3 rows of 6 features, and is sound only if all of its set-up runs.
SCRIPTS = {
    "main block": """
        if __name__ == "__main__":
            print(Net(6)(torch.rand(3, 6)).shape)
    """,
    "main function": """
        import sys, time
        def main():
            time.sleep(1000)
            net = Net(6)
            while True:
                net(torch.rand(3, 6))
        if __name__ == "__main__":
            sys.exit(main())
    """,
    "training loop": """
        import os, absent_logger
        os.makedirs("runs")
        net = Net(6)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for epoch in range(10**9):
            optimizer.zero_grad()
            loss = net(torch.rand(3, 6)).sum()
            loss.backward()
            optimizer.step()
            absent_logger.log(loss.item())
            torch.save(net.state_dict(), "runs/net.pt")
    """,
    "endless loop": """
        net = Net(6)
        while True:
            net(torch.rand(3, 6))
    """,
    "argument parser": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("data")
        parser.add_argument("--out", required=True)
        group = parser.add_argument_group("model")
        group.add_argument("--width", type=int, default="6")
        args = parser.parse_args()
        data = open(args.data).read()
        Net(args.width)(torch.rand(3, 6))
    """,
    "rebinding": """
        width = 6
        sizes = [width for _ in range(2)]
        width = 9
        Net(sizes[0])(torch.rand(3, 6))
    """,
    "changes to objects": """
        class Config: width = 1
        def widen(config, by):
            print("widening")
            config.width += by
        config = Config()
        config.width = 2
        widen(config, 1)
        setattr(config, "width", config.width + 1)
        for _ in range(2):
            config.width += 1
        Net(config.width)(torch.rand(3, 6))
    """,
    "changes in an assignment": """
        class Tuner:
            def __init__(self, config):
                config["width"] += 1
        def widen(config):
            config["width"] += 1
            return True
        config = {"width": 4}
        done = widen(config)
        tuner = Tuner(config=config)
        Net(config["width"])(torch.rand(3, 6))
    """,
    "a method that fills its object": """
        class Corpus:
            def __init__(self):
                self.words = []
            def read(self, text):
                self.words.extend(text.split())
                return torch.zeros(2)
        corpus = Corpus()
        ids = corpus.read("a b c d e f").long()
        Net(len(corpus.words))(torch.rand(3, 6))
    """,
    "code that is never reached": """
        import sys, pytest
        @pytest.mark.xfail
        def test_known_fault():
            Net(6)(torch.rand(3, 5))
        Net(6)(torch.rand(3, 6))
        sys.exit(0)
        Net(6)(torch.rand(3, 7))
    """,
    "globals": """
        WIDTH = None
        def set_up():
            global WIDTH
            WIDTH = 6
        set_up()
        Net(WIDTH)(torch.rand(3, 6))
    """,
    "changes to the model": """
        def swap_head(net):
            net.fc = nn.Linear(6, 2)
        net = Net()
        swap_head(net)
        net.double()
        net.forward(torch.rand(3, 6).double())
    """,
    "default dtype": """
        torch.set_default_dtype(torch.float64)
        Net(6)(torch.from_numpy(np.ones((3, 6))))
    """,
    "factory": """
        def build(**options):
            options.pop("pretrained")
            np.save("log.npy", 1)
            return Net(**options)
        net = build(width=6, pretrained=False)
        with torch.no_grad():
            results = [net(torch.rand(3, 6))]
    """,
    "optional import": """
        try:
            from absent_package import WIDTH
        except ImportError:
            WIDTH = 6
        if WIDTH > 5:
            net = Net(WIDTH)
        else:
            net = Net(1)
        net(torch.rand(3, 6))
    """,
    "imports in one try": """
        try:
            import absent_plotter
            from math import factorial
        except ImportError as error:
            print(error)
            raise
        Net(factorial(3))(torch.rand(3, 6))
    """,
    "export": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("out")
        torch.onnx.export(Net(6), torch.rand(3, 6), parser.parse_args().out)
    """,
    "trace": """
        torch.jit.trace(Net(6), (torch.rand(3, 6),)).save("net.pt")
    """,
    "uncalled test": """
        def test_shape(tmp_path):
            assert Net(6)(torch.rand(3, 6)).shape == (3, 2)
    """,
    "shadowed builtin": """
        input = torch.rand(3, 6)
        def run():
            return Net(6)(input)
        run()
    """,
    "early return": """
        def run(net, x):
            if x.size(1) != 6:
                return
            net(x)
        net = Net(6)
        run(net, torch.rand(3, 5))
        run(net, torch.rand(3, 6))
    """,
}
STOPPING = [SCRIPTS[name] for name in ("training loop", "argument parser", "imports in one try")]


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.usefixtures("torchscript")
def test_a_sound_script_is_checked(project, script):
    report = project.check(NET + textwrap.dedent(script), stops=script in STOPPING, timeout=10, targets=[])
    assert statuses(report)["Net"] == ("checked", "call-site")
    assert report.models[0].inputs[0].endswith("[3, 6]")


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.usefixtures("torchscript")
def test_a_fault_in_its_model_is_found(project, script):
    broken = NET.replace("self.fc(x)", "self.fc(x).view(5)\n        #      ^^^^^^^^^^^^^^^^^^ shape-mismatch")
    project.check(broken + textwrap.dedent(script), stops=script in STOPPING, timeout=10, targets=[])


def test_a_comment_comes_first_and_sees_the_whole_file(project):
    report = project.check(f"# forewarn: Net(WIDTH)(torch.rand(5, WIDTH))\n{NET}\nWIDTH = 7\nNet()(torch.rand(1, 4))")
    assert statuses(report) == {"Net": ("checked", "comment")}
    assert report.models[0].inputs == ["float32[5, 7]"]


def test_a_comment_in_a_string_is_no_example(project):
    project.check('text = """\n# forewarn: torch.rand(2).view(3)\n"""', runs=False)


def test_an_error_after_an_undecided_branch_is_not_reported(project):
    project.write(
        "model.py", NET + "import sys\nwidth = 6 \nif open('mode').read():\n    width = 5\nNet(width)(torch.rand(3, 6))"
    )
    assert [each for each in project.outcome().files[0].diagnostics if each.severity == "error"] == []


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("# first", "# coding: latin-1").encode("latin-1"),
        lambda text: text.replace("\n\n", "\n\f\n").encode(),
    ],
    ids=["CRLF", "BOM", "coding line", "form feed"],
)
def test_a_file_gives_the_same_findings_however_it_is_saved(project, save):
    text = f"# first\nimport torch\nfrom torch import nn\n{NET}\né = Net(); é(torch.rand(3, 6))\n"
    (project.folder / "clean.py").write_text(text, encoding="utf-8")
    (project.folder / "my modèle (1).py").write_bytes(save(text))
    clean, other = (project.outcome(name).files[0] for name in ("clean.py", "my modèle (1).py"))

    def essence(report):
        return [(each.message, each.range, [place.range for place in each.related]) for each in report.diagnostics]

    assert essence(other) == essence(clean) != []
