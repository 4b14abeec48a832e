// A person at the page: arguments are its address, and the window's width and height.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const [url, width, height] = process.argv.slice(2);
const sh = (command) => execSync(command, { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath: sh("command -v chromium") });
const page = await browser.newPage({ viewport: { width: +width, height: +height }, isMobile: width < 500, hasTouch: width < 500 });
page.setDefaultTimeout(100_000);
const [problems, requested] = [[], new Set()];
page.on("pageerror", (error) => problems.push(error.message));
page.on("request", (request) => requested.add(new URL(request.url()).origin));
const click = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
const see = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const send = async (text, button = "Send") => {
  await page.getByLabel("Prompt").fill(text);
  await click(button);
};

await page.goto(url);
await click("New chat");
await page.getByLabel("Name").fill("web");
await click("Create");
await see("#title", "web");

const markup = "<img src=http://127.0.0.1:9/x onerror=alert(1)> \x1b[2J";
await send(`ask: execute make\nquestion: Colour?\nsay: **bold** ${markup}`);
await click("Allow");
await see("#request", "Colour?");
await send("say: unwanted", "Queue");
await page.getByText("1 queued", { exact: true }).click();
await click("Remove");

await click("Move");
await click("Move", page.locator("dialog"));
await see(".notice.move", "Moved to");
await see("#title", "on cloud");
await page.locator(".notice", { hasText: "Asks: Colour?" }).nth(1).waitFor();
await page.locator("#request select").selectOption("green");
await click("Answer");
await see(".reply", `You chose green.bold ${markup.replace("\x1b", "␛")}`);
assert.equal(await page.locator("#transcript img").count(), 0);
assert.equal(await page.locator(".reply strong").textContent(), "bold");

await page.context().setOffline(true);
sh("tote daemon restart; tote send web 'say: while asleep'");
await page.context().setOffline(false);
await see(".reply", "while asleep");
assert.deepEqual((await page.locator(".prompt").allTextContents()).slice(1), ["say: while asleep"]);

assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
assert.deepEqual([problems, [...requested]], [[], [new URL(url).origin]]);
await browser.close();
