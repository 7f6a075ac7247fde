import * as vscode from "vscode";
import type { Executable } from "vscode-languageclient/node";
import { privatePython } from "./environment";
import { findProgram } from "./programs";

/** The program that `forewarn.serverPath` names, else the bundled server. */
export async function serverCommand(context: vscode.ExtensionContext, log: vscode.LogOutputChannel): Promise<Executable> {
  const configured = vscode.workspace.getConfiguration("forewarn").get<string>("serverPath");
  if (!configured) {
    // With -I, no module in the workspace or on PYTHONPATH takes the place of one of the server's.
    return { command: await privatePython(context, log), args: ["-I", "-m", "forewarn_server", "server"] };
  }
  const command = await findProgram(configured, vscode.workspace.workspaceFolders?.[0]);
  if (!command) {
    throw new Error(`forewarn.serverPath is "${configured}", but there is no such program. Correct it, or clear it.`);
  }
  return { command, args: ["server"] };
}
