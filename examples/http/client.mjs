// Schedules two messages and handles them. It needs Node.js 26 and a running "delayq serve".
const queue = `${process.env.DELAYQ_SERVER ?? "http://127.0.0.1:8080"}/v1/queues/default`;

async function post(path, request) {
  const response = await fetch(queue + path, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.DELAYQ_TOKEN}` },
    body: JSON.stringify(request),
  });
  const result = response.status === 204 ? undefined : await response.json();
  if (!response.ok) throw Object.assign(new Error(result.detail), { code: result.code });
  return result;
}

// handleMessage stands for your own work. It fails once for bob, to show a retry.
async function handleMessage({ body, attempt }) {
  const { to } = JSON.parse(body);
  if (to.startsWith("bob") && attempt === 1) throw new Error("the mail server is busy");
  console.log(`sent to ${to} at attempt ${attempt}`);
}

await post("/messages", [
  { type: "email", after: "100ms", body: { to: "ada@example.com" } },
  { type: "email", after: "200ms", body: { to: "bob@example.com" } },
]);

// A service would loop for ever. With body_encoding=text, each body is the exact string that was stored.
for (let handledCount = 0; handledCount < 2; ) {
  const { messages } = await post("/leases?wait=20s&max=10&body_encoding=text");
  for (const message of messages) {
    const lease = `/leases/${message.lease}`;
    await handleMessage(message).then(
      () => post(`${lease}/ack`).then(() => handledCount++),
      (error) =>
        message.attempt < 5
          ? post(`${lease}/retry`, { after: `${100 * 2 ** message.attempt}ms` })
          : post(`${lease}/dead-letter`, { reason: error.message }),
    );
  }
}
