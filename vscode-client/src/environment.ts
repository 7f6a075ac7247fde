import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import * as fs from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import { install } from "./install";
import { canRun, pythonIn } from "./programs";

const UNUSED_FOR_MS = 14 * 24 * 60 * 60 * 1000;
const WHOLLY = { recursive: true, force: true };

/** The interpreter of the extension's own environment, which is made on first use of each bundled wheel. */
export async function privatePython(context: vscode.ExtensionContext, log: vscode.LogOutputChannel): Promise<string> {
  const wheel = await bundledWheel(context.asAbsolutePath("dist/server"));
  const storage = context.globalStorageUri.fsPath;
  const digest = createHash("sha256").update(await fs.readFile(wheel));
  const home = path.join(storage, digest.digest("hex").slice(0, 12));

  // An environment breaks when the Python that it was made from is removed or upgraded.
  if (existsSync(home) && !(await canRun(pythonIn(home), "import forewarn_server"))) {
    await fs.rm(home, WHOLLY);
  }
  if (!existsSync(home)) {
    await vscode.window.withProgress(
      { location: vscode.ProgressLocation.Notification, title: "Setting up Forewarn, once" },
      (progress) => makeWhole(home, (draft) => install(wheel, draft, progress, log)),
    );
  }
  await fs.utimes(home, new Date(), new Date());
  sweep(storage).catch((error: unknown) => {
    log.warn(`Cannot remove an old environment: ${String(error)}`);
  });
  return pythonIn(home);
}

async function bundledWheel(folder: string): Promise<string> {
  const wheel = (await fs.readdir(folder)).find((name) => name.endsWith(".whl"));
  if (!wheel) {
    throw new Error("this build has no server. Build it with scripts/build_vsix.py, or set forewarn.serverPath.");
  }
  return path.join(folder, wheel);
}

/** Fills a draft and renames it, so that neither an interruption nor a second window ever meets half a folder. */
async function makeWhole(folder: string, fill: (draft: string) => Promise<void>): Promise<void> {
  await fs.mkdir(path.dirname(folder), { recursive: true });
  const draft = await fs.mkdtemp(`${folder}-`);
  try {
    await fill(draft);
    await fs.rename(draft, folder);
  } catch (error) {
    // If it is there, another window was quicker.
    if (!existsSync(folder)) {
      throw error;
    }
  } finally {
    await fs.rm(draft, WHOLLY);
  }
}

/** Removes abandoned drafts and earlier versions, once no open window is likely to use them. */
async function sweep(storage: string): Promise<void> {
  for (const name of await fs.readdir(storage)) {
    const folder = path.join(storage, name);
    if (Date.now() - (await fs.stat(folder)).mtimeMs > UNUSED_FOR_MS) {
      await fs.rm(folder, WHOLLY);
    }
  }
}
