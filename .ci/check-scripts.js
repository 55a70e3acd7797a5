// eslint and `tsc --checkJs`. tsc reads the unchecked scripts for the types that it can infer from them,
// and has no setting to keep quiet about some files, so it is asked file by file.

import { resolve } from "node:path";

import { ESLint } from "eslint";
import ts from "typescript";

import { UNCHECKED } from "../eslint.config.js";

const eslint = new ESLint();
const lint = await eslint.lintFiles(".");
process.stdout.write(await (await eslint.loadFormatter()).format(lint));

const settings = ts.readConfigFile("tsconfig.json", ts.sys.readFile);
const config = ts.parseJsonConfigFileContent(settings.config, ts.sys, resolve());
const unchecked = new Set(UNCHECKED.map((path) => resolve(path)));
const checked = config.fileNames.filter((path) => !unchecked.has(resolve(path)));
const program = ts.createProgram(checked, config.options);
const faults = [
  ...(settings.error ? [settings.error] : config.errors),
  ...checked.flatMap((path) => ts.getPreEmitDiagnostics(program, program.getSourceFile(path))),
];
process.stdout.write(ts.formatDiagnostics(faults, ts.createCompilerHost(config.options)));

const failed = faults.length > 0 || lint.some((file) => file.messages.length > 0);
console.log(`eslint read ${lint.length} scripts and tsc ${checked.length}: ${failed ? "failed" : "passed"}`);
process.exitCode = failed ? 1 : 0;
