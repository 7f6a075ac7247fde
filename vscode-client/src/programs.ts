import { execFile } from "node:child_process";
import { homedir } from "node:os";
import * as path from "node:path";
import { promisify } from "node:util";
import type * as vscode from "vscode";
import which from "which";

const PATIENCE_MS = 20_000;

export const run = promisify(execFile);

/** A bare name is looked up on PATH, and a relative path in the folder. */
export function findProgram(program: string, folder?: vscode.WorkspaceFolder): Promise<string | null> {
  const base = folder?.uri.fsPath ?? homedir();
  const expanded = program.replace(/^~(?=[/\\])/, homedir).replace("${workspaceFolder}", () => base);
  return which(path.basename(program) === program ? program : path.resolve(base, expanded), { nothrow: true });
}

/** The interpreter of a virtual environment. */
export function pythonIn(environment: string): string {
  return path.join(environment, process.platform === "win32" ? "Scripts/python.exe" : "bin/python");
}

export function canRun(python: string, code: string): Promise<boolean> {
  return run(python, ["-I", "-c", code], { cwd: homedir(), timeout: PATIENCE_MS }).then(
    () => true,
    () => false,
  );
}
