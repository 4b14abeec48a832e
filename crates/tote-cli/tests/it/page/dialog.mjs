// The prompts in `~/first` and `~/second` make the agent of the terminal chat `c` ask whether it may make those files.
import assert from "node:assert/strict";
import { click, leave, look, open, page, see, sh } from "./person.mjs";

const no = page.locator(".options button", { hasText: /^\d\. No/ });

async function ask(file) {
  sh(`tote send c --no-wait - < ~/${file}`);
  await see("#title .badge", "waiting");
  await see(".screen", `touch ${file}`);
  await no.waitFor();
}

await open("c");
await click("Screen");
await ask("first");
await look("options");
await no.click();
sh("tote wait c");
await no.waitFor({ state: "detached" });

await ask("second");
await page.getByLabel("Text to type").fill((await no.textContent())[0]);
await click("Type");
await click("Enter");
sh("tote wait c");
assert.equal(sh("ls"), "");
await leave();
