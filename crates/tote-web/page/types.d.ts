// What the daemon sends, and the page's one state.

export interface Request {
  id: string;
  title: string;
  form?: object;
  always?: string;
}

export interface Chat {
  id: string;
  name: string;
  agent: string;
  host: "acp" | "terminal";
  machine: string;
  cwd: string;
  folder: string | null;
  status: string;
  policy: string;
  model: string | null;
  mode: string | null;
  turn: string | null;
  queue: string[];
  held: string[];
  pending: Request[];
  waitingFor: string | null;
  lastOutcome: string | null;
  resumeAt: string | null;
  tmux: object | null;
  replica: boolean;
  takesPrompts: boolean;
  whereabouts: string | null;
  isSafeToLeave: boolean;
  /** Its status, or a word that says more. */
  state: string;
  trouble: string | null;
  used: string | null;
  mayUse: string | null;
  limitReached: "time" | "cost" | null;
}

export interface Item {
  kind: "prompt" | "reply" | "thought" | "tool" | "notice";
  text: string;
  html: string;
  tone: string;
  title: string;
  status: string;
  output: string;
  diff: string[];
}

export interface Field {
  key: string;
  title: string;
  kind: string;
  required: boolean;
  choices: [value: unknown, label: string][];
  descriptions: string[];
}

export type Choices = [value: string, label: string][];

export interface View {
  chat: Chat;
  lastSeq: number;
  first: number;
  items: [number, Item][];
  /** These two belong to the chat's first request. */
  fields: Field[] | null;
  planHtml: string | null;
  plan: [step: string, status: string][];
  usage: [used: number, size: number] | null;
  choices: { model: Choices; mode: Choices };
}

export interface Failure {
  code: string;
  message: string;
  hint?: string | null;
  files?: string[];
}

export interface LastMove {
  transferId: string;
  request: { to: string };
  progress: {
    starting?: string | null;
    phase: string;
    bytesDone: number;
    bytesTotal: number;
    moved: { warnings: string[]; deleted: string[]; rewound: string[]; stalled: string | null } | null;
  } | null;
  error: Failure | null;
}

export interface Review {
  branch: string | null;
  commits: { id: string; subject: string }[];
  files: { path: string; change: string; added: number | null }[];
  patch: string | null;
  patchIsCut: boolean;
  since: string;
}

export interface Queued {
  promptId: string;
  text: string;
  whole: boolean;
}

export interface Attachment {
  name: string;
  mimeType: string;
  data: string;
}

/** Something that has been asked for: it is on its way, has come, or has failed. */
export interface Loaded<T> {
  value?: T;
  problem?: string;
}

/** All that belongs to the open chat. Another chat gets a new one, so nothing carries over. */
export interface OpenChat {
  id: string;
  view: View | null;
  items: Map<number, Item>;
  /** How many of the last items are asked for. */
  most: number;
  asking: AbortController;
  problem: string | null;
  /** Why this machine has no such chat, once that is known. */
  gone: "deleted" | "unknown" | null;
  isFollowing: boolean;
  /** Controls whose target has just changed take no tap. */
  isResting: boolean;
  queue: Queued[];
  /** By request and field: the labels that are chosen, or the one text that is typed. */
  answers: Map<string, string[]>;
  /** The answer that is on its way to a request. */
  answering: { request: string; label: string } | null;
  /** `sent` is a try that got no answer. */
  draft: { text: string; sent?: { promptId: string; text: string } };
  files: Attachment[];
  isSending: boolean;
  move: LastMove | null;
  changes: Loaded<Review>;
  unfolded: Set<string>;
  screen: Loaded<{ text: string; options: string[] }>;
  typed: string;
  account: { since: string; lines: string[] } | null;
  /** The request whose end has been in sight. */
  readToEnd: string | null;
}

export interface Dialog {
  /** Only what the person has changed. */
  values: Record<string, string>;
  problem: string | null;
  isBusy: boolean;
  /** It is past calling off. */
  isSent: boolean;
  /** So that a request whose answer was lost acts once. */
  requestId: string;
  hasAskedForChoices?: boolean;
  note: string | null;
}

export interface State {
  connection: "fine" | "lost" | "refused";
  /** Why the daemon refuses to list the chats. */
  listProblem: string | null;
  getsNotices: boolean;
  chats: Chat[] | null;
  machines: string[] | null;
  agents: { name: string; hosts: string[] }[] | null;
  open: OpenChat | null;
  /** The part of the address after the chat's id. */
  place: string;
  dialog: Dialog;
  toast: string | null;
}

export interface Notice {
  chat: string;
  title: string;
  body: string;
}

interface WorkerEvents {
  push: { data: { json(): Notice } };
  notificationclick: { notification: Notification };
}

/** What the service worker uses of its scope, whose own types clash with a page's. */
export interface Worker {
  registration: ServiceWorkerRegistration;
  clients: {
    matchAll(which: object): Promise<{ url: string; postMessage(chat: string): void; focus(): Promise<unknown> }[]>;
    openWindow(url: string): Promise<unknown>;
  };
  addEventListener<Kind extends keyof WorkerEvents>(
    kind: Kind,
    listen: (event: WorkerEvents[Kind] & { waitUntil(work: Promise<unknown>): void }) => void,
  ): void;
}
