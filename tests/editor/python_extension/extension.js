// Stands in for the Python extension: the two members of its API that Forewarn uses, over the setting `python.selected`.
const { workspace } = require("vscode");

exports.activate = () => ({
  environments: {
    getActiveEnvironmentPath: (folder) => ({ path: workspace.getConfiguration("python", folder).get("selected") }),
    onDidChangeActiveEnvironmentPath: (listener) =>
      workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("python") && listener()),
  },
});
