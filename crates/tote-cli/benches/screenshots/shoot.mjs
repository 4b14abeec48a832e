// Photographs the page, and terminal screens that tmux has captured.
import { execSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [url, into, everything] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim() });
const THEMES = {
  dark: { page: "#16181c", text: "#e5e7ea", colours: ["#000", "#f88", "#5fd38a", "#f2b84b", "#82b1ff", "#c0a6ff", "#4fd1c0"] },
  light: { page: "#fff", text: "#1b1e22", colours: ["#000", "#b91c1c", "#15803d", "#9a5b00", "#1d4ed8", "#7c3aed", "#0f766e"] },
};

/** @type {(name: string, scheme: "light" | "dark") => Promise<void>} */
async function terminal(name, scheme) {
  const { page: paper, text: ink, colours } = THEMES[scheme];
  const plain = { colour: ink, bold: false, dim: false, inverse: false };
  let pen = { ...plain };
  const spans = `0m${readFileSync(`${name}.ansi`, "utf8").trimEnd()}`.split("\x1b[").map((part) => {
    const codes = part.slice(0, part.indexOf("m")).replace("38;5;", "3");
    for (const code of codes.split(";").map(Number)) {
      if (code === 0) pen = { ...plain };
      else if (code >= 30 && code <= 39) pen.colour = colours[code - 30] ?? ink;
      else Object.assign(pen, { 1: { bold: true }, 2: { dim: true }, 7: { inverse: true } }[code]);
    }
    const paint = pen.inverse ? `color:${paper};background:${pen.colour}` : `color:${pen.colour}`;
    const text = part.slice(part.indexOf("m") + 1).replaceAll("&", "&amp;").replaceAll("<", "&lt;");
    return `<span style="${paint};opacity:${pen.dim ? 0.6 : 1};font-weight:${pen.bold ? 700 : 400}">${text}</span>`;
  });
  const page = await browser.newPage();
  const style = `display:inline-block;margin:0;padding:14px;font:15px/18px 'DejaVu Sans Mono',monospace;background:${paper}`;
  await page.setContent(`<pre style="${style}">${spans.join("")}</pre>`);
  await page.locator("pre").screenshot({ path: `${into}/${name}.png` });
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
await terminal("tui", "dark");
await terminal("editor", "dark");
await site("phone", 390, "light", chat);
if (everything === "true") {
  for (const name of ["tui-small", "tui-help", "tui-move"]) await terminal(name, "light");
}
await browser.close();
