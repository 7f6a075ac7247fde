import * as vscode from "vscode";
import { DidChangeConfigurationNotification, LanguageClient } from "vscode-languageclient/node";
import { locateServer } from "./locate";

const SERVER_SETTINGS = ["targets", "opset", "provider", "python", "exclude", "ignore", "timeout", "memory"];

let client: LanguageClient | undefined;
let pending = Promise.resolve();

// The manifest keeps VS Code from activating the extension in an untrusted workspace.
export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("Forewarn", { log: true });
  context.subscriptions.push(
    log,
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("forewarn.serverPath")) {
        inOrder(() => restart(log));
      } else if (event.affectsConfiguration("forewarn")) {
        inOrder(() => client?.sendNotification(DidChangeConfigurationNotification.type, { settings: settings() }));
      }
    }),
  );
  inOrder(() => restart(log));
}

export function deactivate(): Promise<void> {
  return pending.then(stop);
}

/** Runs one step at a time, so that two restarts never leave two servers. */
function inOrder(step: () => Promise<void> | undefined): void {
  pending = pending.then(step).catch((error: unknown) => void showError(error));
}

async function restart(log: vscode.LogOutputChannel): Promise<void> {
  await stop();
  const configured = vscode.workspace.getConfiguration("forewarn").get("serverPath", "");
  const folders = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
  const command = await locateServer(configured, folders);
  log.info(`Starting ${command} server`);
  client = new LanguageClient(
    "forewarn",
    "Forewarn",
    { command, args: ["server"] },
    {
      documentSelector: [
        { scheme: "file", language: "python" },
        // A fix may edit a configuration file, so the server must know its unsaved text.
        { scheme: "file", pattern: "**/*.{yaml,yml,json}" },
      ],
      // VS Code's hover already has a diagnostic's message and related places.
      initializationOptions: () => ({ ...settings(), briefHover: true }),
      outputChannel: log,
    },
  );
  await client.start();
}

async function stop(): Promise<void> {
  const stopping = client;
  client = undefined;
  if (stopping?.needsStop()) {
    await stopping.dispose();
  }
}

/** An unset setting travels as null, which leaves the value in pyproject.toml in force. */
function settings(): { forewarn: Record<string, unknown> } {
  const configuration = vscode.workspace.getConfiguration("forewarn");
  const values = SERVER_SETTINGS.map((name) => [name, configuration.get(name)] as const);
  return { forewarn: Object.fromEntries(values.map(([name, value]) => [name, value === "" ? null : value])) };
}

async function showError(error: unknown): Promise<void> {
  const reason = error instanceof Error ? error.message : String(error);
  if (await vscode.window.showErrorMessage(`Forewarn cannot start: ${reason}`, "Open Settings")) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "forewarn.serverPath");
  }
}
