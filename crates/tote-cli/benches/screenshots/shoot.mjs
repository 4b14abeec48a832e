// Photographs the page, and terminal screens that tmux has captured.
import { execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [url, into, everything] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim() });
const THEMES = {
  dark: { page: "#16181c", text: "#e5e7ea", colours: ["#000", "#f88", "#5fd38a", "#f2b84b", "#82b1ff", "#c0a6ff", "#4fd1c0"] },
  light: { page: "#fff", text: "#1b1e22", colours: ["#000", "#b91c1c", "#15803d", "#9a5b00", "#1d4ed8", "#7c3aed", "#0f766e"] },
};

/** @typedef {{colour: string, bold: boolean, dim: boolean, inverse: boolean, text: string}} Run */

/**
 * Splits a screen where its style changes. A colour beyond the first eight is drawn as plain text.
 * @type {(screen: string, scheme: "light" | "dark") => Run[]}
 */
function runs(screen, scheme) {
  const { text: ink, colours } = THEMES[scheme];
  const plain = { colour: ink, bold: false, dim: false, inverse: false };
  let pen = { ...plain };
  // eslint-disable-next-line no-control-regex -- a hyperlink begins and ends with an escape
  const withoutLinks = screen.replaceAll(/\x1b\]8;.*?\x1b\\/g, "");
  return `0m${withoutLinks.trimEnd()}`.split("\x1b[").map((part) => {
    const codes = part.slice(0, part.indexOf("m")).replace(/38;5;(\d)\b/, "3$1").replace(/([34])8;(5;\d+|2(;\d+){3})/g, "$19");
    for (const code of codes.split(";").map(Number)) {
      if (code === 0) pen = { ...plain };
      else if (code >= 30 && code <= 39) pen.colour = colours[code - 30] ?? ink;
      else Object.assign(pen, { 1: { bold: true }, 2: { dim: true }, 7: { inverse: true } }[code]);
    }
    return { ...pen, text: part.slice(part.indexOf("m") + 1).replaceAll("&", "&amp;").replaceAll("<", "&lt;") };
  });
}

/** @type {(name: string, scheme: "light" | "dark") => Promise<void>} */
async function terminal(name, scheme) {
  const paper = THEMES[scheme].page;
  const spans = runs(readFileSync(`${name}.ansi`, "utf8"), scheme).map(({ colour, bold, dim, inverse, text }) => {
    const paint = inverse ? `color:${paper};background:${colour}` : `color:${colour}`;
    return `<span style="${paint};opacity:${dim ? 0.6 : 1};font-weight:${bold ? 700 : 400}">${text}</span>`;
  });
  const page = await browser.newPage();
  const style = `display:inline-block;margin:0;padding:14px;font:15px/18px 'DejaVu Sans Mono',monospace;background:${paper}`;
  await page.setContent(`<pre style="${style}">${spans.join("")}</pre>`);
  await page.locator("pre").screenshot({ path: `${into}/${name}.png` });
}

/**
 * An SVG that plays by itself. Each line is drawn once, and placed in every frame that shows it.
 * @type {(name: string) => void}
 */
function recording(name) {
  /** @type {{at: number, screen: string}[]} */
  const frames = JSON.parse(readFileSync(`${name}.json`, "utf8"));
  const seconds = frames[frames.length - 1].at + 4;
  /** @type {Map<string, number>} */
  const drawn = new Map();
  const shown = frames.map(({ at, screen }, number) => {
    const spans = runs(screen, "dark").map(({ colour, bold, dim, text }) => {
      const open = `<tspan fill="${colour}"${bold ? ' font-weight="700"' : ""}${dim ? ' opacity=".6"' : ""}>`;
      return text.split("\n").map((piece) => piece && `${open}${piece}</tspan>`).join("\n");
    });
    const lines = spans.join("").split("\n").map((line, row) => {
      if (!drawn.has(line)) drawn.set(line, drawn.size);
      return line && `<use href="#l${drawn.get(line)}" y="${26 + row * 17}"/>`;
    });
    const times = [0, at, frames[number + 1]?.at ?? seconds].map((time) => (time / seconds).toFixed(4)).join(";");
    const timing = `keyTimes="${times}" dur="${seconds.toFixed(1)}s" calcMode="discrete" repeatCount="indefinite"`;
    return `<g display="none"><animate attributeName="display" values="none;inline;none" ${timing}/>${lines.join("")}</g>`;
  });
  const definitions = [...drawn].map(([line, id]) => `<text id="l${id}" x="14" xml:space="preserve">${line}</text>`);
  const font = `font-family="Menlo,'DejaVu Sans Mono',monospace" font-size="14"`;
  const parts = [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 872 400" width="872" ${font}>`,
    `<rect width="872" height="400" rx="6" fill="${THEMES.dark.page}"/>`,
    `<defs>${definitions.join("\n")}</defs>`,
    ...shown,
    "</svg>\n",
  ];
  writeFileSync(`${into}/${name}.svg`, parts.join("\n"));
}

/** @type {(name: string, width: number, colorScheme: "light" | "dark", clicks: string[]) => Promise<void>} */
async function site(name, width, colorScheme, clicks) {
  const page = await browser.newPage({ viewport: { width, height: 780 }, colorScheme });
  await page.goto(url);
  await page.locator("#chats a").first().waitFor();
  for (const selector of clicks) await page.locator(selector).first().click();
  await page.screenshot({ path: `${into}/${name}.png` });
}

const chat = ["#chats a", "#request pre"];
recording("session");
await terminal("tui", "dark");
await terminal("editor", "dark");
await site("phone", 390, "light", chat);
if (everything === "true") {
  for (const name of ["tui-small", "tui-help", "tui-move"]) await terminal(name, "light");
}
await browser.close();
