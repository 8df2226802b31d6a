import { execFileSync } from "node:child_process";
import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

/** Builds delayq and the worker into DELAYQ_TEST_PROGRAMS_DIR, and returns the function that removes them. */
export default function buildPrograms(): () => void {
  const directory = mkdtempDisposableSync(path.join(tmpdir(), "delayq-programs-"));
  for (const source of ["../../../cmd/delayq", "../worker"]) {
    execFileSync("go", ["build", "-buildvcs=false", "-o", directory.path], {
      cwd: path.join(import.meta.dirname, source),
    });
  }
  process.env.DELAYQ_TEST_PROGRAMS_DIR = directory.path;
  return directory.remove;
}
