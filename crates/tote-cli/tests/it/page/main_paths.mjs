import assert from "node:assert/strict";
import { click, context, dialog, leave, look, page, see, send, sh, url } from "./person.mjs";

await page.goto(url);
await click("New chat");
await page.getByLabel("Name").fill("Fix the login");
await look("new");
await click("Create");
await see("#title", "Fix-the-login");

const markup = "<img src=http://127.0.0.1:9/x onerror=alert(1)> \x1b[2J";
await send(`ask: execute make\nquestion: Colour?\nsay: **bold** ${markup}`);
await see("#request", "Always: allow_always");
await look("request");
await click("Allow");
await see("#request", "Colour?");

await click("Move");
await see("dialog select", "cloud");
await look("move");
await click("Move", dialog);
await see("#transcript .notice.move", "Moved to cloud");
await see("#title", "on cloud");
await page.locator(".notice", { hasText: "Asks: Colour?" }).nth(1).waitFor();
await page.getByLabel("green").check();
await click("Answer");
await see(".notice", "Answered: green");
await see(".reply", `You chose green.bold ${markup.replace("\x1b", "␛")}`);
assert.equal(await page.locator("#transcript img").count(), 0);
assert.equal(await page.locator(".reply strong").textContent(), "bold");

await context.setOffline(true);
await see(".banner", "Not connected");
sh("tote daemon restart; tote send Fix-the-login 'say: while asleep'");
await context.setOffline(false);
await see(".reply", "while asleep");
assert.deepEqual((await page.locator(".prompt").allTextContents()).slice(1), ["say: while asleep"]);
await leave();
