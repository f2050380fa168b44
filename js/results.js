// An MCP result as data, as it is printed, and as it is stored. `parse` reads JSON without losing digits.
(function (textOf) {
  "use strict";

  const STORED = "$toolscript$result";
  const EXCERPT_CHARS = 200;
  const WRAPPERS = ["result", "content"];

  const isStructure = (value) => typeof value === "object" && value !== null;
  const blocksOf = (result) => (Array.isArray(result.content) ? result.content : []);
  const textsOf = (result) =>
    blocksOf(result)
      .map(textOf)
      .filter((text) => typeof text === "string");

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

  // Servers wrap what is not an object as `{result}` or `{content}`.
  function formsOf(structured) {
    if (structured === undefined) return [];
    const keys = isStructure(structured) ? Object.keys(structured) : [];
    return keys.length === 1 && WRAPPERS.includes(keys[0]) ? [structured, structured[keys[0]]] : [structured];
  }

  // In any order of keys.
  function isEqual(a, b) {
    if (!isStructure(a) || !isStructure(b)) return a === b;
    const keys = Object.keys(a);
    if (Array.isArray(a) !== Array.isArray(b) || keys.length !== Object.keys(b).length) return false;
    return keys.every((key) => Object.hasOwn(b, key) && isEqual(a[key], b[key]));
  }

  // A test for the texts that are the structured content again: as JSON, or as one block for each item.
  function repetition(texts, forms, parse) {
    const says = (text, value) => text === value || isEqual(tryParse(text, parse), value);
    const isListed = (form) =>
      Array.isArray(form) && form.length === texts.length && texts.every((text, index) => says(text, form[index]));
    if (forms.some(isListed)) return () => true;
    return (text) => forms.some((form) => says(text, form));
  }

  function mark(block) {
    const { mimeType, uri, data = block?.resource?.blob } = { ...block?.resource, ...block };
    if (typeof data !== "string") return block;
    const show = /^(image|audio)\//.exec(mimeType)?.[1];
    const about = `${uri ? `${uri}, ` : ""}${mimeType ?? block.type}, ${Math.ceil((data.length * 3) / 4000)} kB`;
    return show ? `[${about}: pass its block in .content to ${show}()]` : `[${about}, in .content]`;
  }

  // Its data, once. Where it stands alone, text is shown as it is.
  function shown(result, standsAlone, parse) {
    // The rest is what the script has added to it.
    const { content, structuredContent: structured, ...added } = result;
    if (content !== undefined && !Array.isArray(content)) added.content = content;
    const texts = textsOf(result);
    const forms = formsOf(structured);
    const joined = texts.length ? texts.join("\n") : undefined;
    const isOnlyWrapped = forms.some((form) => form === joined || texts.includes(form));
    const repeats = repetition(texts, isOnlyWrapped ? [] : forms, parse);
    const asData = (text) => (!standsAlone && /^\s*[[{]/.test(text) && tryParse(text, parse)) || text;
    const parts = [];
    const marks = [];
    for (const block of blocksOf(result)) {
      const text = textOf(block);
      if (typeof text !== "string") {
        marks.push(mark(block));
        continue;
      }
      if (block.resource?.uri) parts.push(`[${block.resource.uri}]`);
      if (!repeats(text)) parts.push(asData(text));
    }
    if (structured !== undefined && !isOnlyWrapped) parts.push(structured);
    for (const part of marks) parts.push(part);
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
