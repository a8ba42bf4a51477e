import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["tests/**", "xtask/**"], languageOptions: { globals: globals.node } },
  { files: ["crates/**", "tests/javascript/console.test.js"], languageOptions: { globals: globals.browser } },
];
