// Bundles the page and the widget into the Python package, with the licences of the libraries inside them.
import { readFile, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const outdir = "../python/mqttstash/explorer/static";

const { metafile } = await build({
  entryPoints: ["src/page.ts", "src/widget.ts"],
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  loader: { ".css": "text" },
  metafile: true,
});

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licences = [...new Set(folders)].map(
  async (folder) =>
    `${folder.replace("node_modules/", "")}\n\n${await readFile(`${folder}/LICENSE`, "utf8")}`,
);
await writeFile(`${outdir}/licenses.txt`, (await Promise.all(licences)).join("\n\n"));
