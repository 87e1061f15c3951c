// Makes solc-js answer as a native solc does, which is what py-solc-x and forge expect.
const fs = require("fs");
const path = require("path");
const solc = require("solc");

const args = process.argv.slice(2);

function readImport(name) {
  const found = [name, path.join(__dirname, "node_modules", name)].find((each) => fs.existsSync(each));
  return found ? { contents: fs.readFileSync(found, "utf8") } : { error: `${name} was not found` };
}

if (args.includes("--version")) {
  const version = solc.version().replace(".Emscripten.clang", ".Linux.g++");
  console.log(`solc, the solidity compiler commandline interface\nVersion: ${version}`);
} else if (args.includes("--standard-json")) {
  const chunks = [];
  process.stdin.on("data", (chunk) => chunks.push(chunk));
  process.stdin.on("end", () => {
    process.stdout.write(solc.compile(Buffer.concat(chunks).toString("utf8"), { import: readImport }));
  });
} else {
  console.error("this solc answers only --version and --standard-json");
  process.exitCode = 1;
}
