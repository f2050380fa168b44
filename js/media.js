// `image`, `audio` and `generatedImage`. The host checks the data and the limits.
(function (host) {
  "use strict";

  // The MIME type and base64 data in a data URL or an MCP content block.
  function unpack(value) {
    const block = value?.resource ?? value;
    const data = block?.data ?? block?.blob;
    const type = block?.mimeType ?? block?.mime_type;
    if (typeof data === "string" && typeof type === "string" && !data.startsWith("data:")) return [type, data];
    const url = typeof value === "string" ? value : (value?.image_url ?? value?.audio_url ?? value?.url ?? data);
    const head = typeof url === "string" && /^data:([^,;]*)[^,]*;base64,/i.exec(url);
    return head ? [head[1], url.slice(head[0].length)] : undefined;
  }

  const isOfKind = (value, kind) => unpack(value)?.[0].toLowerCase().startsWith(`${kind}/`);

  function append(kind, value) {
    if (!isOfKind(value, kind)) {
      throw new TypeError(`${kind}() needs a base64 data URL (data:${kind}/…;base64,…) or an MCP ${kind} block`);
    }
    host.media(...unpack(value));
  }

  return {
    image: (value) => append("image", value),
    audio: (value) => append("audio", value),
    generatedImage(result) {
      const blocks = Array.isArray(result?.content) ? result.content.filter((b) => isOfKind(b, "image")) : [];
      for (const block of blocks.length ? blocks : [result]) append("image", block);
    },
  };
});
