// POSTs to each URL given.

import { Client, errorCode } from "./retry.js";

const client = new Client(Number(process.env.ATTEMPTS ?? 8));
const headers = { Authorization: `Bearer ${process.env.API_KEY ?? ""}`, "Content-Type": "application/json" };
for (const url of process.argv.slice(2)) {
  const response = await client.fetch(url, { method: "POST", headers, body: '{"room": 12}' });
  console.log(`${String(response.status)} ${(await errorCode(response)) ?? "-"}`);
}
