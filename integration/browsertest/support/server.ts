import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { startProxy } from "./proxy.ts";
import { QueueClient } from "./queue-client.ts";

export const tokens = { write: "write-token-0123456789", read: "read-token-0123456789" };

/** The URL parameters of each queue, by its name. */
const queueParameters = { orders: {}, "a/b #?%2F <b>": {}, expiring: { ack_timeout: "20ms" } };
export type QueueName = keyof typeof queueParameters;

export interface HandledJob {
  key: string;
  attempt: number;
  body: Buffer;
}

function getProgramPath(name: string): string {
  return path.join(process.env.DELAYQ_TEST_PROGRAMS_DIR ?? "", name);
}

/** Starts "delayq serve" on a new SQLite file, behind a proxy if pathPrefix is not empty. */
export async function startServer(pathPrefix: string, queueNames: QueueName[]) {
  await using resources = new AsyncDisposableStack();
  const directory = resources.use(await mkdtempDisposable(path.join(tmpdir(), "delayq-browsertest-")));
  const getQueueUrl = (queue: QueueName) =>
    `sqlite:${directory.path}/delayq.db?${new URLSearchParams({ queue, ...queueParameters[queue] })}`;

  const urlArguments = queueNames.flatMap((name) => ["--url", getQueueUrl(name)]);
  const child = spawn(getProgramPath("delayq"), ["serve", "--json", "--listen", "127.0.0.1:0", ...urlArguments], {
    env: { DELAYQ_TOKEN: tokens.write, DELAYQ_READ_TOKEN: tokens.read },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exit = once(child, "exit");
  resources.defer(async () => {
    child.kill("SIGKILL");
    await exit;
  });
  const { value: firstLine } = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
  if (!firstLine) throw new Error("delayq serve exited before it printed its URL");
  const directUrl: string = JSON.parse(firstLine).url;
  const url = pathPrefix ? resources.use(await startProxy(directUrl, pathPrefix)).url : directUrl;

  const ownedResources = resources.move();
  return {
    url,
    getQueue: (name: QueueName) => new QueueClient(`${directUrl}v1/queues/${encodeURIComponent(name)}`, tokens.write),
    /** Runs a Go Worker, in another process, until no message is due. */
    async runWorker(name: QueueName): Promise<HandledJob[]> {
      const queueUrl = getQueueUrl(name).replace(/&ack_timeout=.*/, "");
      const { stdout } = await promisify(execFile)(getProgramPath("worker"), [queueUrl]);
      const jobs = stdout
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line));
      return jobs.map((job) => ({ ...job, body: Buffer.from(job.body ?? "", "base64") }));
    },
    [Symbol.asyncDispose]: () => ownedResources.disposeAsync(),
  };
}

export type Server = Awaited<ReturnType<typeof startServer>>;
