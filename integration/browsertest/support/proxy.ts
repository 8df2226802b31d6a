import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";

/** Starts a reverse proxy on loopback that removes pathPrefix, and answers 404 to any path without it. */
export async function startProxy(targetUrl: string, pathPrefix: string) {
  const server = http.createServer((request, response) => {
    if (!request.url?.startsWith(`${pathPrefix}/`)) {
      response.writeHead(404).end();
      return;
    }
    const options = { path: request.url.slice(pathPrefix.length), method: request.method, headers: request.headers };
    const upstream = http.request(targetUrl, options, (upstreamResponse) => {
      upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode ?? 502, upstreamResponse.headers));
    });
    request.pipe(upstream.on("error", () => response.destroy()));
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}${pathPrefix}/`,
    [Symbol.dispose]: () => server.close().closeAllConnections(),
  };
}
