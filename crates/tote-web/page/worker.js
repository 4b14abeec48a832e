// The service worker: it shows the notices that are pushed, and opens the chat at a tap.

const worker = /** @type {import("./types.js").Worker} */ (/** @type {unknown} */ (self));

worker.addEventListener("push", (event) => {
  /** @type {import("./types.js").Notice} */
  const { chat, title, body } = event.data.json();
  event.waitUntil(worker.registration.showNotification(title, { body, icon: "icon.png", data: chat }));
});

/** @type {(chat: string) => Promise<unknown>} */
async function showChat(chat) {
  const { scope } = worker.registration;
  const tabs = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  const tab = tabs.find(({ url }) => url.startsWith(scope));
  if (!tab) return worker.clients.openWindow(`${scope}#${chat}`);
  tab.postMessage(chat);
  return tab.focus();
}

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(showChat(event.notification.data));
});
