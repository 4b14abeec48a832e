// The laptop has the chat `c`, and the server `far`. The last argument is the pid of the server's daemon.
import assert from "node:assert/strict";
import { click, context, control, dialog, doubleTap, holdBack, leave, look, loseAnswerTo, more, open, page, prompt, see, send, sh, tote, until, url } from "./person.mjs";

const queued = () => sh("tote log c --json").split("\n").map(JSON.parse).filter(({ kind }) => kind === "queued").map(({ text }) => text);
const gate = "run: until [ -e ~/open ]; do sleep 0.05; done";

// A double tap answers one request, removes one prompt and stops one turn.
await open("c");
await send("ask: execute first\nask: execute second");
await see("#request", "first");
await doubleTap(control("Allow"), `document.querySelector("#request")?.textContent.includes("second")`);
await control("Allow").click({ trial: true });
assert.equal(tote("show c").pending[0].title, "second");
for (const text of ["say: unwanted", gate, `${gate} # last`]) await send(text, "Queue");
await page.locator("#queue summary", { hasText: "3 queued" }).click();
await look("queue");
await doubleTap(control("Remove").first(), `document.querySelectorAll("#queue p").length === 2`);
await doubleTap(control("Stop"), `document.querySelectorAll("#queue p").length === 1`);
await control("Stop").click({ trial: true });
assert.deepEqual([tote("show c").status, tote("show c").queue.length], ["running", 1]);

// So does a Stop that is slow to arrive, after its turn has ended.
await page.route("**/api/stop", (route) => (sh("tote stop c"), route.continue()), { times: 1 });
await Promise.all([page.waitForResponse("**/api/stop"), click("Stop")]);
assert.equal(tote("show c").status, "running");

// A prompt that is being edited, and a draft, outlast the tab.
await send("say: edit me", "Queue");
if (!(await page.locator("#queue[open]").count())) await page.locator("#queue summary", { hasText: "1 queued" }).click();
await click("Edit");
await page.locator("#queue").waitFor({ state: "detached" });
const other = await context.newPage();
await other.goto(page.url());
assert.equal(await other.getByLabel("Prompt").inputValue(), "say: edit me");
await other.close();

// A send whose answer was lost runs once.
await prompt.fill("say: once");
await loseAnswerTo("send");
await click("Queue");
await see(".toast", "No answer came");
await page.reload();
assert.equal(await prompt.inputValue(), "say: once");
await prompt.fill("say: once ");
await click("Queue");
await until("document.querySelector('textarea').value === ''");
assert.equal(queued().filter((text) => text.startsWith("say: once")).length, 1);

// A slow send leaves a later draft alone.
const answerTheSend = await holdBack("send");
await prompt.fill("say: slow");
await click("Queue");
await click("All chats");
await open("c");
await prompt.fill("a new thought");
await answerTheSend();
await until("!localStorage[`draft ${location.hash.slice(1)}`].includes('promptId')");
await page.reload();
assert.equal(await prompt.inputValue(), "a new thought");
sh("touch ~/open; tote wait c");

// Settings sends only what was changed in it.
sh("tote set c --policy all");
await click("Settings");
await page.getByLabel("Name").fill("renamed");
sh("tote set c --policy none");
await click("Save");
await see("#title", "renamed");
assert.equal(tote("show renamed").policy, "none");
sh("tote set renamed --name c --policy ask; tote send c --no-wait 'ask: execute rm -r'");

// A chat on a server that hangs shows nothing of the chat before it.
await see("#request", "rm -r");
await click("All chats");
await see("#chats a", "far");
process.kill(+more[0], "SIGSTOP");
await page.locator("#chats a", { hasText: "far" }).click();
assert.match(await page.locator("#title").textContent(), /^far/);
assert.equal(await page.locator("#request, .prompt").count(), 0);
await see(".waits", "c waits");
await see(".banner", "cloud cannot be reached");
await look("unreachable");
await click("Settings");
await click("Delete");
await see("dialog h2", "Delete far?");
await look("delete");
await page.goBack();
await dialog.waitFor({ state: "detached" });

// Its dialogs open all the same, and offer a folder of that machine.
await page.goto(`${url}#/new`);
await page.getByLabel("Machine").selectOption("cloud");
assert.equal(await page.getByLabel("Folder").inputValue(), "~/elsewhere");
await click("Cancel");
await open("c");
await click("Move");
await see("dialog select", "cloud");
process.kill(+more[0], "SIGCONT");
assert.equal(tote("show c").pending[0].title, "rm -r");

// An answer that is on its way shows, and no other can follow it.
await click("Cancel");
const answerTheAllow = await holdBack("answer");
await click("Allow");
await see("#request", "Sending…");
await control("Stop").click({ trial: true });
assert.ok(await control("Deny").isDisabled());
await answerTheAllow();

// A hidden page is nobody watching.
sh("tote wait c; rm ~/open; : > ~/notices");
await send("run: until [ -e ~/open ]; do sleep 0.02; done\nrun: sleep 0.2\nsay: unseen");
await page.evaluate("Object.defineProperty(document, 'hidden', { value: true }); document.dispatchEvent(new Event('visibilitychange'))");
sh("touch ~/open; timeout 200 sh -c 'until grep -q unseen ~/notices; do sleep 0.05; done'");
await leave();
