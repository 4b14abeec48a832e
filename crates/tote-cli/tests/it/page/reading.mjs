// The chat `c` has a long log, which ends in markdown, and has changed its folder with commands.
import assert from "node:assert/strict";
import { click, control, leave, look, open, page, see, send, sh, until, url } from "./person.mjs";

const style = (selector, name) => page.locator(selector).first().evaluate((part, name) => part.computedStyleMap().get(name).toString(), name);
const isAtEnd = () => until("((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2)(document.querySelector('#scroller'))");
const isInSight = async (target) => {
  const box = await target.boundingBox();
  assert.ok(box.y >= 0 && box.y + box.height <= page.viewportSize().height && box.height >= 44, JSON.stringify(box));
};

await page.goto(url);
await see("#chats h3", "~/a/app");
await see("#chats h3", "~/b/app");
await look("list");
const manifest = await (await page.request.get(`${url}manifest.json`)).json();
assert.equal((await page.request.get(url + manifest.icons[0].src)).headers()["content-type"], "image/png");

await open("c");
await see(".reply td", "1250 ms");
await look("markdown");
assert.equal(await style(".reply td:last-child", "text-align"), "right");
assert.equal(await style(".reply td:last-child", "text-wrap-mode"), "nowrap");
assert.match(await page.locator(".reply p", { hasText: "first line" }).innerText(), /first line\nsecond line/);
assert.equal(await style(".reply blockquote", "border-left-style"), "solid");
assert.equal(await page.locator(".reply a").getAttribute("href"), "https://example.com/a_b");
assert.doesNotMatch(await page.locator("#transcript").innerText(), /daemon_stop|explicit_close/);
await isInSight(control("All chats"));

// It keeps to the end as a keyboard opens, holds still for earlier items, and has a way back.
await page.setViewportSize({ width: 390, height: 400 });
await isAtEnd();
await page.setViewportSize({ width: 390, height: 720 });
await control("Show earlier").scrollIntoViewIfNeeded();
await control("↓ Latest").waitFor();
const first = await page.locator("#transcript > *").first().elementHandle();
const top = (await first.boundingBox()).y;
await click("Show earlier");
await control("Show earlier").waitFor({ state: "detached" });
assert.ok(Math.abs((await first.boundingBox()).y - top) < 2);
await click("↓ Latest");
await isAtEnd();

await send(`ask: execute ${"a-very-long-command ".repeat(300)}`);
await see("#request", "a-very-long-command");
await isInSight(control("Allow"));
await look("long-request");
await click("Deny");
sh("tote wait c");

await page.getByLabel("Attach a photo or file").setInputFiles({ name: "my photo.png", mimeType: "image/png", buffer: Buffer.from("pixels") });
await control("my photo.png ✕").waitFor();
await send("say: seen");
await see(".prompt", "[my-photo.png]");

await click("Changes");
await see(".commit", "Add the notes");
await page.getByRole("button", { name: "café au lait.txt" }).click();
await see(".diff .added", "+made by a command");
await look("changes");
await leave();
