// The laptop has the new chat `fresh`. `c` is on the server, with a conflict and a change that needs trust.
import assert from "node:assert/strict";
import { click, context, dialog, leave, look, loseAnswerTo, open, page, see, sh, tote, url } from "./person.mjs";

// A move's result stays, with the ways on, through a lost answer and a reload.
await open("c");
await click("Move");
await see("dialog select", "here");
await loseAnswerTo("move");
await click("Move", dialog);
await see("dialog", "No answer came");
await click("Cancel");
await page.reload();
await see("#move pre", "both.txt");
assert.doesNotMatch(await page.locator("#move").textContent(), /--/);
await look("conflict");
await click("Keep the chat's");
await see("#move pre", ".mcp.json");
await click("Trust them and move");
await see("#transcript .notice.move", "Moved here");
await see("#move", "changed on both machines: both.txt");
await click("Dismiss");
assert.equal(sh("cat both.txt"), "theirs");

// A model or a mode can only be one that the agent offers, before the first turn too.
await open("fresh");
await click("Settings");
await page.getByLabel("Mode", { exact: true }).selectOption("plan");
assert.ok(await page.getByLabel("Model").isDisabled());
await look("settings");
await click("Save");
await see("#title", "plan");

// A notice's link has no token, and opens the chat in a browser that has been here.
sh("tote new unwatched; tote send unwatched --no-wait 'say: all is well'; until grep -q 'all is well' ~/notices; do sleep 0.1; done 2>/dev/null");
const link = sh("grep -A1 'all is well' ~/notices | tail -1");
assert.equal(link, `${new URL(url).origin}/open.html#${tote("show unwatched").id}`);
const stranger = await context.browser().newPage();
await stranger.goto(link);
await stranger.getByText("once, in this browser").waitFor();
await page.goto(link);
await see(".reply", "all is well");

// A tab says why it has nothing more to show.
sh("tote rm unwatched");
await see("main", "This chat has been deleted");
assert.equal(await page.locator(".reply, textarea").count(), 0);
await look("deleted");
await open("c");
sh("tote web --rotate");
await see("body", "This address no longer works");
assert.equal(await page.locator("#title, #chats").count(), 0);
await look("rotated");
await leave();
