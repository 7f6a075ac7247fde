import { homedir } from "node:os";
import * as path from "node:path";
import which from "which";

/** The `forewarn` program: the configured one, else a workspace folder's, else the one on PATH. */
export async function locateServer(configured: string, folders: string[]): Promise<string> {
  const scripts = process.platform === "win32" ? "Scripts" : "bin";
  const candidates = configured
    ? [anchor(configured, folders[0] ?? homedir())]
    : [...folders.map((folder) => path.join(folder, ".venv", scripts, "forewarn")), "forewarn"];
  for (const candidate of candidates) {
    const found = await which(candidate, { nothrow: true });
    if (found) {
      return found;
    }
  }
  throw new Error(
    configured
      ? `forewarn.serverPath is "${configured}", but there is no such program.`
      : "there is no forewarn program in the workspace's .venv or on PATH. Install it there, or set forewarn.serverPath.",
  );
}

/** A bare name is left for PATH. */
function anchor(program: string, folder: string): string {
  if (path.basename(program) === program) {
    return program;
  }
  return path.resolve(folder, program.replace(/^~(?=[/\\])/, homedir).replace("${workspaceFolder}", () => folder));
}
