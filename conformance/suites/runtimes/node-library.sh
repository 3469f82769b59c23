#!/bin/bash
# Node.js's sockets, children, threads and watchers.
exec node --input-type=module - <<'JS'
import { execFileSync, spawn } from "node:child_process";
import dgram from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import { text } from "node:stream/consumers";
import { Worker } from "node:worker_threads";

console.log(await lookup("localhost", 4), os.networkInterfaces().lo[0]);

for (const place of [{ host: "127.0.0.1", port: 0 }, { path: "socket" }]) {
  const server = net.createServer((peer) => peer.pipe(peer)).listen(place);
  await once(server, "listening");
  const client = net.connect({ ...place, port: server.address().port });
  console.log((await text(client.end("x".repeat(5e6)))).length);
  server.close();
}

const udp = dgram.createSocket("udp4").bind(0, "127.0.0.1");
await once(udp, "listening");
udp.send("datagram", udp.address().port);
console.log(String((await once(udp, "message"))[0]));
udp.close();

console.log(String(execFileSync("tr", ["a-z", "A-Z"], { input: "child" })));
const sleeper = spawn("sleep", ["600"]);
sleeper.kill();
console.log(await once(sleeper, "exit"));

const watcher = fs.watch(".");
new Worker("import('node:fs').then((fs) => fs.writeFileSync('made', ''))", { eval: true });
console.log(await once(watcher, "change"));
watcher.close();
JS
