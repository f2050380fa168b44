// A scripted model on loopback, which speaks the streaming APIs that the real clients use.
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";

const event = (type, fields) => `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;

// Each takes a reply, as `{ text }` or `{ calls }`, and gives the body of the response.
function chatCompletions({ text, calls }) {
  const toCall = ({ id, name, args }, index) => ({
    index,
    id,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  });
  const delta = { role: "assistant", ...(calls ? { tool_calls: calls.map(toCall) } : { content: text }) };
  const chunk = (choice) =>
    `data: ${JSON.stringify({ id: "c", model: "scripted", choices: [{ index: 0, ...choice }] })}\n\n`;
  return chunk({ delta }) + chunk({ delta: {}, finish_reason: calls ? "tool_calls" : "stop" }) + "data: [DONE]\n\n";
}

function responses({ text, calls }) {
  const toItem = ({ id, name, args }) => {
    if (name === "tool_search") return { type: "tool_search_call", call_id: id, execution: "client", arguments: args };
    // A tool in a namespace is written "namespace.tool".
    const [tool, namespace] = name.split(".").reverse();
    return { type: "function_call", call_id: id, namespace, name: tool, arguments: JSON.stringify(args) };
  };
  const message = { type: "message", role: "assistant", content: [{ type: "output_text", text }] };
  const items = calls ? calls.map(toItem) : [message];
  return [
    event("response.created", { response: { id: "r" } }),
    ...items.map((item) => event("response.output_item.done", { item })),
    event("response.completed", { response: { id: "r" } }),
  ].join("");
}

function messages({ text, calls }) {
  const block = (index, content_block, delta) =>
    event("content_block_start", { index, content_block }) +
    event("content_block_delta", { index, delta }) +
    event("content_block_stop", { index });
  const toBlock = ({ id, name, args }, index) =>
    block(
      index,
      { type: "tool_use", id, name, input: {} },
      { type: "input_json_delta", partial_json: JSON.stringify(args) },
    );
  const usage = { input_tokens: 1, output_tokens: 1 };
  const id = `msg_${crypto.randomUUID()}`;
  return [
    event("message_start", {
      message: { id, type: "message", role: "assistant", model: "scripted", content: [], usage },
    }),
    ...(calls ? calls.map(toBlock) : [block(0, { type: "text", text: "" }, { type: "text_delta", text })]),
    event("message_delta", { delta: { stop_reason: calls ? "tool_use" : "end_turn" }, usage }),
    event("message_stop"),
  ].join("");
}

const APIS = { "/v1/chat/completions": chatCompletions, "/v1/responses": responses, "/v1/messages": messages };

// Gives `replies` in turn, until the test `t` ends. A reply is text, or a list of `[name, args]` tool calls.
// `requests` collects the bodies of the requests that were given one.
export async function scriptedModel(t, replies) {
  const requests = [];
  const server = http.createServer(async (request, response) => {
    const api = APIS[request.url.split("?")[0]];
    if (!api || request.method !== "POST") return response.writeHead(404).end();
    const body = await json(request);
    // Requests without tools are a client's own side jobs.
    const reply = body.tools?.length ? (replies[requests.push(body) - 1] ?? "Off script.") : "";
    const toCall = ([name, args], index) => ({ id: `call_${requests.length}_${index}`, name, args });
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(api(typeof reply === "string" ? { text: reply } : { calls: reply.map(toCall) }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return { url: `http://127.0.0.1:${server.address().port}`, requests };
}
