import * as path from "node:path";
import * as vscode from "vscode";
import { defaultPython, ON_PATH } from "./interpreter";
import { canRun, findProgram, pythonIn, run } from "./programs";

const VERSIONED = ["python3.13", "python3.12", "python3.11", "python3.14"];
// Debian's Python has no ensurepip until python3-venv is installed.
const SUITS = "import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))";
const PIP = ["-m", "pip", "install", "--no-input", "--no-user", "--disable-pip-version-check", "--retries", "2"];

/** Makes a virtual environment in `folder`, with the wheel and the requirements beside it, which leave torch out. */
export async function install(
  wheel: string,
  folder: string,
  progress: vscode.Progress<{ message: string }>,
  log: vscode.LogOutputChannel,
): Promise<void> {
  async function step(message: string, python: string, args: string[], failure: string): Promise<void> {
    progress.report({ message });
    log.info([python, ...args].join(" "));
    try {
      log.info((await run(python, ["-I", ...args], { cwd: folder })).stdout);
    } catch (error) {
      log.error(String(error));
      throw new Error(failure, { cause: error });
    }
  }

  const base = await suitablePython();
  await step("making its environment", base, ["-m", "venv", folder], `${base} could not make a virtual environment.`);
  await step(
    "downloading its libraries",
    pythonIn(folder),
    [...PIP, "--prefer-binary", "--requirement", path.join(path.dirname(wheel), "requirements.txt")],
    "pip could not install its libraries. The first start needs the network: check it, and pip's proxy and index.",
  );
  await step("installing its server", pythonIn(folder), [...PIP, "--no-deps", wheel], "pip could not install it.");
}

async function suitablePython(): Promise<string> {
  const candidates: [string | null, vscode.WorkspaceFolder?][] = [...ON_PATH, ...VERSIONED].map((name) => [name]);
  // A project's environment comes last, since it is the likeliest to be deleted.
  for (const folder of vscode.workspace.workspaceFolders ?? [undefined]) {
    const configured = vscode.workspace.getConfiguration("forewarn", folder ?? null).get<string>("python", "");
    candidates.push([configured, folder], [await defaultPython(folder), folder]);
  }
  for (const [candidate, folder] of candidates) {
    const python = candidate && (await findProgram(candidate, folder));
    if (python && (await canRun(python, SUITS))) {
      return python;
    }
  }
  throw new Error(
    "it found no Python 3.11 or newer with venv and pip. Put one on PATH (on Debian or Ubuntu, install python3-venv too). " +
      "Your models can stay on their own Python.",
  );
}
