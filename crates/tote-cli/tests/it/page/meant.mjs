// The laptop has the chat `c` in a repository, and the server `far`. The last argument is the pid of the server's daemon.
import assert from "node:assert/strict";
import { click, context, control, dialog, holdBack, leave, look, loseAnswerTo, more, open, page, prompt, see, send, sh, tote, until, url } from "./person.mjs";

const names = () => tote("ls").map(({ name }) => name);
const queued = () => sh("tote log c --json").split("\n").map(JSON.parse).filter(({ kind }) => kind === "queued").map(({ text }) => text);

// Cancel cancels while the chat's machine does not answer, and says so once it is too late.
await open("far");
await click("Settings");
await click("Delete");
process.kill(+more[0], "SIGSTOP");
await click("Delete", dialog);
await see("dialog", "Waiting for its machine");
await click("Cancel");
await Promise.all([page.waitForResponse("**/api/reach"), process.kill(+more[0], "SIGCONT")]);
await open("far");
await click("Settings");
await page.getByLabel("Permissions").selectOption("reads");
const answerTheSet = await holdBack("set");
await click("Save");
await click("Close");
await see(".toast", "could not be called off");
await answerTheSet();
assert.equal(tote("show far").policy, "reads");

// New chat keeps its folder, and makes one chat though an answer is lost.
await page.goto(`${url}#/new`);
await until("document.querySelectorAll('dialog input')[1].value !== ''");
const folder = await page.getByLabel("Folder").inputValue();
sh("mkdir ~/aa; tote new asking --cwd ~/aa; tote send asking --no-wait 'ask: execute ls'");
await see("#chats a", "asking");
assert.equal(await page.getByLabel("Folder").inputValue(), folder);
await page.getByLabel("Folder").fill("~/aa ");
await see("dialog select", "scripted");
await loseAnswerTo("new");
await click("Create");
await see("dialog", "No answer came");
await click("Create");
await see("#title", "aa");
assert.deepEqual(names().sort(), ["aa", "asking", "c", "far"]);

// The same words are sent again after a try whose answer was lost, and a slow send takes nothing from a new draft.
await open("c");
await prompt.fill("say: on");
await loseAnswerTo("send");
await click("Send");
await see(".reply", "on");
await prompt.fill("");
await send("say: on");
assert.equal(queued().length, 2);
sh("tote wait c");
const answerTheSend = await holdBack("send");
await prompt.fill("go");
await click("Send");
await prompt.fill("check the algorithm");
await answerTheSend();
await control("Send").click({ trial: true });
assert.equal(await prompt.inputValue(), "check the algorithm");

// A long command cannot be allowed before its end has been seen.
await send(`ask: execute ${"echo harmless; ".repeat(200)}rm -rf important`);
await see("#request", "Scroll to its end");
assert.ok(await control("Allow").isDisabled());
await page.locator("#request .body").evaluate((body) => (body.scrollTop = body.scrollHeight));
await click("Allow");

// What came while the phone was locked leaves no hole.
sh("tote wait c");
await context.setOffline(true);
sh(`tote send c "say: first of many\n${"run: true\nsay: more\n".repeat(120)}say: last of many"`);
await context.setOffline(false);
await see(".reply", "last of many");
assert.equal(await page.locator(".prompt").count(), 0);
await click("Show earlier");
await see(".reply", "first of many");

// Changes has all the chat's work after a move, and keeps up with it.
sh(`tote send c 'run: echo 1 > "say \\"hi\\".txt"; echo 2 > two'; tote move c cloud`);
await click("Changes");
await see("#changes", 'say "hi".txt');
sh("tote send c 'run: echo 3 > three'");
await see("#changes", "3 changed");

// A choice holds only for the files that the card has named.
await click("Chat");
sh("echo ours > two; tote send c 'run: echo theirs > two'");
await click("Move");
await see("dialog select", "here");
await click("Move", dialog);
await see("#move pre", "two");
sh("echo ours > late; tote send c 'run: echo theirs > late'");
await click("Keep the chat's");
await see("#move pre", "late");
assert.equal(sh("cat late"), "ours");
await look("conflict-again");
await leave();
