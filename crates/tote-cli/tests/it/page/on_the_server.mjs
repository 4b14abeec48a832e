import assert from "node:assert/strict";
import { click, control, leave, look, more, open, page, prompt, see, send, url } from "./person.mjs";

await page.goto(`${url}#0123456789abcdef`);
await see("main", "It may be on another one");

await page.goto(`${url}#${more[0]}`);
await see(".banner", "has moved to another machine");
assert.equal(await prompt.or(control("Move")).count(), 0);
await look("left");

await open("c");
await see(".banner", "This is a replica");
assert.equal(await control("Settings").or(control("Move")).count(), 0);
await click("Go on here");
await look("take-back");
await click("Go on");
await send("recall:");
await see(".reply", "say: plum");
await leave();
