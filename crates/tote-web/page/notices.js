// Web Push: the switch with which this browser asks for the machine's notices.

import { call } from "./daemon.js";
import { button } from "./parts.js";
import { state, toast, update } from "./state.js";

const NEEDS_HTTPS = "Notices need the page over HTTPS. On an iPhone, also add it to the home screen and open it from there.";
const canPush = () => isSecureContext && "serviceWorker" in navigator && "PushManager" in window;

async function pushManager() {
  await navigator.serviceWorker.register("worker.js");
  return (await navigator.serviceWorker.ready).pushManager;
}

/** @type {(subscription: PushSubscription) => Promise<void>} */
async function register(subscription) {
  await call("push_subscribe", { ...subscription.toJSON(), origin: location.origin });
  update(state, { getsNotices: true });
}

/** The machine may have dropped a subscription that the browser still has. */
export async function resumeNotices() {
  if (!canPush()) return;
  navigator.serviceWorker.addEventListener("message", ({ data: chat }) => location.assign(`#${chat}`));
  navigator.serviceWorker.startMessages();
  const subscription = Notification.permission === "granted" && (await (await pushManager()).getSubscription());
  if (subscription) await register(subscription);
}

async function switchOn() {
  if (!canPush()) return toast(NEEDS_HTTPS);
  if ((await Notification.requestPermission()) !== "granted") return toast("The browser's settings forbid notices from this page.");
  const applicationServerKey = await call("push_key");
  await register(await (await pushManager()).subscribe({ userVisibleOnly: true, applicationServerKey }));
}

async function switchOff() {
  const subscription = await (await pushManager()).getSubscription();
  if (subscription) await call("push_unsubscribe", { endpoint: subscription.endpoint });
  await subscription?.unsubscribe();
  update(state, { getsNotices: false });
}

export const NoticesSwitch = () => (state.getsNotices ? button("Notices on", switchOff, { "aria-pressed": true }) : button("Notify me", switchOn));
