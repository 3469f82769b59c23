// Two worker processes share one port, and answer with the SHA-256 of the request's body.
const cluster = require("node:cluster");
const { createHash } = require("node:crypto");
const { createServer } = require("node:http");

async function answer(request, response) {
  const hash = createHash("sha256");
  for await (const chunk of request) hash.update(chunk);
  response.setHeader("X-Worker", process.pid);
  response.end(`${hash.digest("hex")}\n`);
}

if (cluster.isPrimary) {
  cluster.fork();
  cluster.fork();
} else {
  createServer(answer).listen(8080, "127.0.0.1");
}
