import typescript from "typescript-eslint";

export default [
  { ignores: ["build", "eslint.config.js"] },
  ...typescript.configs.strictTypeChecked,
  { languageOptions: { parserOptions: { projectService: true } } },
];
