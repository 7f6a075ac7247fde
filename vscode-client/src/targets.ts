import * as vscode from "vscode";
import manifest from "../package.json";
import { activeFile } from "./status";

const TARGETS = manifest.contributes.configuration.properties["forewarn.targets"].items;

/** Asks for the targets of a file's folder, and writes them to its settings. */
export async function chooseTargets(file?: string): Promise<void> {
  const uri = file ? fileOf(file) : activeFile();
  const folder = uri ? vscode.workspace.getWorkspaceFolder(uri) : vscode.workspace.workspaceFolders?.[0];
  const configuration = vscode.workspace.getConfiguration("forewarn", folder ?? null);
  const current = configuration.get<string[] | null>("targets") ?? [];
  const chosen = await vscode.window.showQuickPick(
    TARGETS.enum.map((label, index) => ({
      label,
      description: TARGETS.enumDescriptions[index],
      picked: current.includes(label),
    })),
    {
      title: `Forewarn: targets for ${folder?.name ?? "all projects"}`,
      placeHolder: "With none ticked, pyproject.toml or your own export calls decide",
      canPickMany: true,
    },
  );
  if (chosen) {
    await configuration.update(
      "targets",
      chosen.length ? chosen.map((target) => target.label) : undefined,
      folder ? vscode.ConfigurationTarget.WorkspaceFolder : vscode.ConfigurationTarget.Global,
    );
  }
}

/** A cell lies in no folder, but its notebook does. */
function fileOf(uri: string): vscode.Uri {
  const parsed = vscode.Uri.parse(uri);
  const notebook = vscode.workspace.notebookDocuments.find((each) =>
    each.getCells().some((cell) => cell.document.uri.toString() === parsed.toString()),
  );
  return notebook?.uri ?? parsed;
}
