// A producer and a consumer that do not depend on delayq.
//
//   node client.js URL plugin|bridge COUNT
//
// It publishes to KIND.in, waits for COUNT deliveries, and prints them as sorted
// JSON lines. The two modes differ only in `declareExchange`.
const amqp = require('amqplib');
const { setTimeout: sleep } = require('node:timers/promises');

const [url, mode, count] = process.argv.slice(2);
const withType = (type, value) => ({ '!': type, value });

// declareExchange returns the exchange that consumers bind to.
async function declareExchange(ch, kind) {
  if (mode === 'bridge') return `${kind}.out`;
  await ch.assertExchange(`${kind}.in`, 'x-delayed-message', { arguments: { 'x-delayed-type': kind } });
  return `${kind}.in`;
}

const bindings = {
  direct: { paid: ['order.paid'], sent: ['order.sent'] },
  topic: { orders: ['order.*'], paid: ['#.paid'] },
  fanout: { a: [''], b: ['ignored'] },
  headers: {
    all: ['', { 'x-match': 'all', region: 'eu', tier: 2 }],
    any: ['', { 'x-match': 'any', region: 'us', tier: 2 }],
  },
};

// Each goes to all four kinds of exchange.
const routingCases = [
  { id: 'paid', key: 'order.paid', headers: { region: 'eu', tier: 2 } },
  { id: 'refund', key: 'refund.card.paid', headers: { region: 'us', tier: 1 } },
  { id: 'copied', key: 'nowhere', headers: { region: 'eu', tier: 3 }, options: { CC: ['order.sent'] } },
].map((m) => ({ ...m, delay: 700, minDelayMs: 700 }));

// These go to the direct exchange. `minDelayMs` is the minimum delivery delay.
const formatCases = [
  {
    id: 'everything', delay: 900, minDelayMs: 900, body: Buffer.from([0, 255, 10, 200]),
    options: {
      contentType: 'application/octet-stream', contentEncoding: 'identity', persistent: true, priority: 3,
      correlationId: 'c-1', replyTo: 'replies', expiration: '400', timestamp: 1700000000, type: 'order',
      userId: 'guest', appId: 'shop',
    },
    headers: {
      text: '订单', empty: '', yes: true, nothing: null, small: -5, large: 2 ** 40, real: 0.1, bytes: Buffer.from([0, 1, 254]),
      float: withType('float', 1.5), decimal: withType('decimal', { places: 2, digits: 1999 }), when: withType('timestamp', 1700000000),
      list: [1, 'two', [null], { three: 3 }], table: { inner: { none: [], blank: {} } },
    },
  },
  { id: 'no body', delay: 300, minDelayMs: 300, body: Buffer.alloc(0) },
  ...['int16', 'int32', 'int64', 'uint16', 'uint32'].map((type) => ({ id: type, delay: withType(type, 500), minDelayMs: 500 })),
  { id: 'uint8', delay: withType('uint8', 200), minDelayMs: 200 },
  { id: 'float', delay: withType('float', 500.5), minDelayMs: 500 },
  { id: 'double', delay: 500.9, minDelayMs: 500 },
  { id: 'string', delay: '500', minDelayMs: 500 },
  { id: 'zero', delay: withType('int32', 0), minDelayMs: 0 },
  { id: 'negative', delay: -60000000, minDelayMs: 0 },
  { id: 'missing', headers: { some: 'header' }, minDelayMs: 0 },
].map((m) => ({ key: 'order.paid', ...m }));

// sortFields is a JSON replacer that sorts the fields of a table.
function sortFields(_, value) {
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

async function main() {
  const conn = await amqp.connect(url);
  const ch = await conn.createConfirmChannel();
  const due = new Map();
  const lines = [];
  for (const [kind, queues] of Object.entries(bindings)) {
    const exchange = await declareExchange(ch, kind);
    for (const [name, [key, args]] of Object.entries(queues)) {
      const { queue } = await ch.assertQueue(`${kind}.${name}`, { durable: true });
      await ch.bindQueue(queue, exchange, key, args);
      await ch.consume(queue, ({ content, fields, properties }) => {
        const early = Date.now() < due.get(`${kind} ${properties.messageId}`);
        const seen = { routingKey: fields.routingKey, body: content.toString('hex'), properties, early };
        lines.push(JSON.stringify([queue, properties.messageId, seen], sortFields));
      }, { noAck: true });
    }
    for (const m of kind === 'direct' ? [...routingCases, ...formatCases] : routingCases) {
      due.set(`${kind} ${m.id}`, Date.now() + m.minDelayMs);
      const headers = { ...m.headers, 'x-delay': m.delay };
      ch.publish(`${kind}.in`, m.key, m.body ?? Buffer.from(m.id), { ...m.options, messageId: m.id, headers });
    }
  }
  await ch.waitForConfirms();
  for (const end = Date.now() + 30000; lines.length < Number(count) && Date.now() < end;) await sleep(20);
  await sleep(1000); // to detect unexpected deliveries
  await conn.close();
  console.log(lines.sort().join('\n'));
}

main().catch((err) => {
  console.error(err);
  process.exit(1);
});
