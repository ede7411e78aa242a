// The conformance driver of the Node client. See docs/other-languages.md, and run `npm ci` in client/js.

import { createInterface } from "node:readline";
import { Client, QdError } from "../js/src/index.js";

const client = new Client(process.env.QD_URL, {
  timeout_ms: Number(process.env.QD_TIMEOUT_MS),
  silence_ms: Number(process.env.QD_SILENCE_MS),
});
const taken = new Map();

function describe(message) {
  return message ? { id: message.id, body: Buffer.from(message.body).toString("hex") } : {};
}

const commands = {
  async put({ queue, body }) {
    return { id: await client.put(queue, Buffer.from(body, "hex")) };
  },
  async take({ queue, wait_ms }) {
    const message = await client.take(queue, { wait_ms });
    if (message) taken.set(message.id, message);
    return describe(message);
  },
  async ack({ id }) {
    await taken.get(id).ack();
    return {};
  },
  async pop({ queue }) {
    const { messages } = await client.call("pop", { queue });
    return describe(messages[0]);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  const answer = await commands[command.op](command).catch((error) => {
    if (!(error instanceof QdError)) throw error;
    return { error: error.code, message: error.message };
  });
  console.log(JSON.stringify(answer));
}
