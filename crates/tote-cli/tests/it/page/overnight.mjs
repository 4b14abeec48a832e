// On the server, with a stall after 2 s. The chat `c` has moved there, and waits at its gate.
import { click, leave, look, open, page, see, sh } from "./person.mjs";

await open("c");
await see("#trouble", "quiet for");
await see("#title .badge", "quiet");
await look("quiet");
sh("tote set c --max-time 1ms; touch ~/open");
await click("Raise the limit");
await page.getByLabel("Time from now on").fill("2h");
await look("limits");
sh("touch ~/more");
await click("Save");
await see("#account", "1 turn completed");
await look("account");
await click("Close the account");
await page.locator("#account").waitFor({ state: "detached" });
await leave();
