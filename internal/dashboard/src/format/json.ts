export interface JsonToken {
  kind: "name" | "string" | "literal" | "punctuation";
  /** The token's source text, with the whitespace that formatting adds. */
  text: string;
  /** The index of the token in the source. */
  offset: number;
}

// Without a limit, the formatted size would be quadratic in the nesting depth.
const maxIndentDepth = 32;

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * Yields the tokens of valid JSON, indented. It copies the source text of each, so large
 * integers, escapes, duplicate names and the order of names are preserved.
 */
export function* formatJsonTokens(json: string): Generator<JsonToken> {
  let depth = 0;
  const createLineBreak = () => `\n${"  ".repeat(Math.min(depth, maxIndentDepth))}`;
  const pattern = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;
  for (const { 0: text, index: offset } of json.matchAll(pattern)) {
    if (text.startsWith('"')) {
      const colon = /\s*:/y;
      colon.lastIndex = offset + text.length;
      yield { offset, kind: colon.test(json) ? "name" : "string", text };
    } else if (text === "{" || text === "[") {
      depth++;
      yield { offset, kind: "punctuation", text: text + createLineBreak() };
    } else if (text === "}" || text === "]") {
      depth--;
      yield { offset, kind: "punctuation", text: createLineBreak() + text };
    } else if (text === "," || text === ":") {
      yield { offset, kind: "punctuation", text: text + (text === "," ? createLineBreak() : " ") };
    } else {
      yield { offset, kind: "literal", text: text.replace(/\s/g, "") };
    }
  }
}

export function formatJson(json: string): string {
  return Array.from(formatJsonTokens(json), ({ text }) => text).join("");
}
