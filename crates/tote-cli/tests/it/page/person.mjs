// A person at the page. A script's arguments are the page's address and the window's width.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export const [url, width, ...more] = process.argv.slice(2);
export const sh = (command) => execSync(command, { encoding: "utf8" }).trim();
export const tote = (line) => JSON.parse(sh(`tote --json ${line}`));
const browser = await chromium.launch({ executablePath: sh("command -v chromium") });
const isPhone = width < 500;
export const context = await browser.newContext({ viewport: { width: +width, height: 720 }, isMobile: isPhone, hasTouch: isPhone });
context.setDefaultTimeout(1000 * (process.env.PATIENCE ?? 100));
export const page = await context.newPage();
const [problems, requested] = [[], new Set()];
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && problems.push(message.text()));
page.on("request", (request) => requested.add(new URL(request.url()).origin));

export const control = (name, within = page) => within.getByRole("button", { name, exact: true }).or(within.getByRole("link", { name, exact: true }));
export const click = (name, within = page) => control(name, within).first().click();
export const see = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
export const dialog = page.locator("dialog");
export const prompt = page.getByLabel("Prompt");

/** The page's own rules forbid what `waitForFunction` does. */
export async function until(expression) {
  while (!(await page.evaluate(expression))) await page.waitForTimeout(20);
}

export async function open(chat) {
  await page.goto(`${url}#${tote(`show ${chat}`).id}`);
  await page.locator("#scroller .empty").waitFor({ state: "detached" });
  await see("#title", chat);
}

export async function send(text, button = "Send") {
  await prompt.fill(text);
  await click(button);
  await until("document.querySelector('textarea').value === ''");
}

/** Two touches at one spot, the second as soon as `changed` holds: the worst moment for it. */
export async function doubleTap(target, changed) {
  await target.click({ trial: true });
  const box = await target.boundingBox();
  const spot = [box.x + box.width / 2, box.y + box.height / 2];
  const secondTap = page.evaluate(`new Promise((done) => {
    const watch = new MutationObserver(() => {
      if (!(${changed})) return;
      watch.disconnect();
      done(document.elementFromPoint(${spot}).click());
    });
    watch.observe(document.body, { subtree: true, childList: true, characterData: true, attributes: true });
  })`);
  await page.touchscreen.tap(...spot);
  await secondTap;
}

/** The daemon does what is asked, once, and its answer is lost on the way. */
export const loseAnswerTo = (method) => page.route(`**/api/${method}`, (route) => route.fetch().then(() => route.abort()), { times: 1 });

/** The next such call waits until the function that this gives is called. */
export async function holdBack(method) {
  const { promise, resolve } = Promise.withResolvers();
  await page.route(`**/api/${method}`, (route) => promise.then(() => route.continue()), { times: 1 });
  return () => Promise.all([page.waitForResponse(`**/api/${method}`), resolve()]);
}

/** Checks that nothing overflows, and with `SHOTS=FOLDER` keeps a picture of it, light and dark. */
export async function look(name) {
  const overflows = `[document.documentElement, ...document.querySelectorAll("#scroller, #chats, #changes, footer, header, dialog")]
    .filter((part) => part.scrollWidth > part.clientWidth + 1).map((part) => part.id || part.tagName)`;
  assert.deepEqual(await page.evaluate(overflows), [], name);
  for (const colorScheme of process.env.SHOTS ? ["dark", "light"] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SHOTS}/${name}-${width}-${colorScheme}.png` });
  }
}

export async function leave() {
  assert.deepEqual([problems, [...requested]], [[], [new URL(url).origin]]);
  await browser.close();
}
