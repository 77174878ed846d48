// ESLint's recommended rules, for the page's scripts.
const { builtinRules } = require("eslint/use-at-your-own-risk");

const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);
const browser = `AbortController FileReader TextDecoderStream clearTimeout document fetch getComputedStyle navigator
  performance sessionStorage setTimeout`;

module.exports = [
  {
    files: ["daemon/page/files/*.js"],
    languageOptions: { globals: Object.fromEntries(browser.split(/\s+/).map((name) => [name, "readonly"])) },
    rules: Object.fromEntries(recommended.map(([name]) => [name, "error"])),
  },
];
