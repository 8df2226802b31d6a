import { Download } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import type { Message } from "../api/schema.d.ts";
import { CopyButton, IconButton, SegmentedControl } from "../components/controls.tsx";
import { type Bytes, decodeText, formatBytes, formatHexDump } from "../format/bytes.ts";
import { formatJsonTokens, isJson } from "../format/json.ts";
import { getBodyBytes } from "../format/message.ts";
import { formatQuantity } from "../format/text.ts";

type BodyFormat = "json" | "text" | "hex";

// A browser needs seconds to lay out a body of several megabytes.
const maxDisplayedLength = 64 << 10;

function downloadBytes(bytes: Bytes, fileName: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000); // The download starts asynchronously.
}

function renderBody(format: BodyFormat, bytes: Bytes, text: string | undefined) {
  const displayedBytes = bytes.subarray(0, maxDisplayedLength);
  if (format === "hex") return formatHexDump(displayedBytes);
  if (text === undefined) return formatBytes(displayedBytes);
  const displayedText = text.slice(0, maxDisplayedLength);
  if (format === "text") return displayedText;
  return Array.from(formatJsonTokens(displayedText), (token) =>
    token.kind === "punctuation" ? (
      token.text
    ) : (
      <span key={token.offset} data-token={token.kind}>
        {token.text}
      </span>
    ),
  );
}

/** message must have its whole body. */
export function BodyViewer({ message }: { message: Message }) {
  const { bytes, text, isValidJson } = useMemo(() => {
    const bytes = getBodyBytes(message);
    const text = decodeText(bytes);
    return { bytes, text, isValidJson: isJson(text ?? "") };
  }, [message]);
  const [selectedFormat, setSelectedFormat] = useState<BodyFormat>();
  const format = selectedFormat ?? (isValidJson ? "json" : text === undefined ? "hex" : "text");
  const content = useMemo(() => renderBody(format, bytes, text), [format, bytes, text]);

  return (
    <section class="field" aria-label="Body">
      <div class="section-header">
        <h3>
          Body <small>{formatQuantity(bytes.length, "byte")}</small>
        </h3>
        {text && <CopyButton label="Copy body" text={text} />}
        <IconButton label="Download body" icon={Download} onClick={() => downloadBytes(bytes, `${message.id}.bin`)} />
        <SegmentedControl
          label="Format"
          value={format}
          options={[
            { value: "json", label: "JSON", disabled: !isValidJson },
            { value: "text", label: "Text" },
            { value: "hex", label: "Hex" },
          ]}
          onChange={setSelectedFormat}
        />
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a scrollable element must be reachable by keyboard */}
      <pre class="body code" data-format={format} tabIndex={0}>
        {content}
      </pre>
      {bytes.length > maxDisplayedLength && <small>Only the start is shown. Download the body to read the rest.</small>}
    </section>
  );
}
