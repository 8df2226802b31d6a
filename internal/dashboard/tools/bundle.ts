// Bundles src into dist. With --check, it writes nothing, and fails if dist is out of date.
import { glob, readFile, writeFile } from "node:fs/promises";
import path from "node:path";
import { build } from "esbuild";

const packageDirectory = path.dirname(import.meta.dirname);

const { outputFiles, metafile } = await build({
  absWorkingDir: packageDirectory,
  entryPoints: [
    { in: "src/main.tsx", out: "app" },
    { in: "src/styles/index.css", out: "app" },
    "src/index.html",
    "src/icon.svg",
  ],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "dist",
  format: "esm",
  target: "es2024",
  bundle: true,
  minify: true,
  legalComments: "none",
  metafile: true,
  write: false,
});

/** Concatenates the licenses of the packages that contain the bundle's input files. */
async function readLicenses(inputPaths: string[]): Promise<string> {
  const directories = new Set(inputPaths.flatMap((input) => input.match(/.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
  let text = "";
  for (const directory of [...directories].sort()) {
    const [licensePath] = await Array.fromAsync(glob(`${directory}/LICENSE*`, { cwd: packageDirectory }));
    if (!licensePath) throw new Error(`${directory} contains no LICENSE file`);
    const license = await readFile(path.join(packageDirectory, licensePath), "utf8");
    text += `== ${directory.replace(/.*node_modules\//, "")} ==\n\n${license.trim()}\n\n`;
  }
  return text;
}

const licenses = {
  path: path.join(packageDirectory, "dist/licenses.txt"),
  text: await readLicenses(Object.keys(metafile.inputs)),
};
for (const file of [...outputFiles, licenses]) {
  if (!process.argv.includes("--check")) {
    await writeFile(file.path, file.text);
  } else if ((await readFile(file.path, "utf8")) !== file.text) {
    throw new Error(`${file.path} is out of date: run "npm run build" and commit the result`);
  }
}
