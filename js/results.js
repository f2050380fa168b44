// An MCP result as data, as it is printed, and as it is stored. `parse` reads JSON without losing digits.
(function () {
  "use strict";

  const STORED = "$toolscript$result";
  const EXCERPT_CHARS = 200;

  const isStructure = (value) => typeof value === "object" && value !== null;
  const textOf = (block) => block.text ?? block.resource?.text;
  const textsOf = (result) => result.content.map(textOf).filter((text) => typeof text === "string");

  function tryParse(text, parse) {
    try {
      return parse(text);
    } catch {
      return undefined;
    }
  }

  // The JSON in the text blocks: a list, if there are several. Beside prose, only structures count.
  function dataIn(texts, parse) {
    let values = texts.map((text) => tryParse(text, parse));
    if (values.includes(undefined)) values = values.filter(isStructure);
    return values.length > 1 ? values : values[0];
  }

  function data(result, tool, parse) {
    const value = dataIn(textsOf(result), parse);
    if (value !== undefined) return value;
    const { output } = result;
    if (!output) throw new SyntaxError(`json(): ${tool} gave no text`);
    const excerpt = output.length > EXCERPT_CHARS ? `${output.slice(0, EXCERPT_CHARS)}…` : output;
    throw new SyntaxError(`json(): ${tool} gave text that is not JSON, so use .output. It starts: ${excerpt}`);
  }

  // Some servers wrap what they say in an object of one member.
  function formsOf(structured) {
    const members = isStructure(structured) ? Object.values(structured) : [];
    return members.length === 1 ? [structured, members[0]] : [structured];
  }

  const wraps = (structured, text) => formsOf(structured).includes(text);

  // Whether the texts are the structured content again, as JSON.
  function repeats(texts, structured, parse) {
    const values = texts.map((text) => tryParse(text, parse) ?? text);
    const said = [values, ...(values.length === 1 && values[0] !== texts[0] ? values : [])];
    const written = said.map((value) => JSON.stringify(value));
    return formsOf(structured).some((form) => written.includes(JSON.stringify(form)));
  }

  function mark(block) {
    const { mimeType, data = block.resource?.blob } = { ...block.resource, ...block };
    if (typeof data !== "string") return block;
    const show = /^(image|audio)\//.exec(mimeType)?.[1];
    const size = `${mimeType ?? block.type}, ${Math.ceil((data.length * 3) / 4000)} kB`;
    return show ? `[${size}: pass its block in .content to ${show}()]` : `[${size}, in .content]`;
  }

  // Its data, once. Where it stands alone, text is shown as it is.
  function shown(result, standsAlone, parse) {
    const { content, structuredContent: structured } = result;
    const texts = textsOf(result);
    const parts = [];
    if (structured !== undefined && (!texts.length || repeats(texts, structured, parse))) {
      parts.push(structured);
    } else {
      const asData = (text) => (!standsAlone && /^\s*[[{]/.test(text) && tryParse(text, parse)) || text;
      parts.push(...texts.map(asData));
      if (structured !== undefined && !wraps(structured, texts.join("\n"))) parts.push(structured);
    }
    for (const block of content) if (typeof textOf(block) !== "string") parts.push(mark(block));
    // What the script has added to it.
    const { content: _content, structuredContent: _structured, ...added } = result;
    if (Object.keys(added).length) parts.push(added);
    if (parts.length < 2) return parts[0] ?? (standsAlone ? "[an empty result]" : "");
    return standsAlone
      ? parts.map((part) => (typeof part === "string" ? part : JSON.stringify(part))).join("\n")
      : parts;
  }

  const stored = (result) => ({ ...result, [STORED]: true });

  function revive(value, mcpResult) {
    if (!isStructure(value)) return value;
    for (const member of Object.values(value)) revive(member, mcpResult);
    if (value[STORED] !== true || !Array.isArray(value.content)) return value;
    delete value[STORED];
    return mcpResult(value, "the stored result");
  }

  return { data, revive, shown, stored };
});
