// Claude Code, as the chat `c`, asks a question and then has a plan. In its own UI it begins at a dialog.
import assert from "node:assert/strict";
import { click, control, leave, look, open, page, see, sh, tote } from "./person.mjs";

await open("c");
if (tote("show c").host === "terminal") {
  await see(".card .screen", "trust");
  await look("dialog");
  while (/❯.*No/.test(await page.locator(".screen").textContent())) {
    await click("Down");
    await page.locator(".screen", { hasText: /❯.*Yes/ }).waitFor({ timeout: 3000 }).catch(() => {});
  }
  await click("Enter");
}

await see("#request", "A store that needs a server");
assert.equal(tote("show c").pending[0].title, "Which stores? Which cache?");
assert.equal(await page.locator("#request :checked").count(), 0);
assert.ok(await control("Answer").isDisabled());
await page.getByLabel("Postgres").first().check();
await look("question");
await page.getByLabel("Postgres").first().click();
await page.locator("#request input:not([type])").first().fill("A flat file");
await click("Answer 1 of 2");
await see(".notice", "Answered: A flat file");

sh("touch ~/answered; until [ -e ~/planned ]; do sleep 0.1; done");
await see("#request h1", "The plan");
await look("plan");
await click("Approve");
await see("#transcript .reply", "approved");

if (tote("show c").host === "terminal") {
  await click("Screen");
  await page.getByLabel("Text to type").fill("typed; from the page");
  await click("Type");
  await see(".screen", "typed; from the page");
  await look("screen");
}
await leave();
